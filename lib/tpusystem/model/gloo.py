"""On CPUs, each device prints a line for each new collective. Only the log keeps those.

A device's thread writes its line piece by piece, so the pieces of several lines come mixed.
"""

import re
from collections import Counter

_FIRST = "[Gloo] Rank "
_LAST = "Expected number of connected peer ranks is : "
_PHRASES = (_FIRST, " is connected to ", " peer ranks. ", _LAST)
_PIECE = re.compile("|".join([*map(re.escape, _PHRASES), r"\d+", "\n"]))
_LONGEST_HELD = 1 << 14


def without_greetings(output: str) -> str:
    return "".join(_split(output))


class GreetingFilter:
    """For output that comes in pieces, as a greeting does."""

    def __init__(self) -> None:
        self._unfinished = ""

    def feed(self, text: str) -> str:
        text, self._unfinished = _split(self._unfinished + text)
        return text


def _split(text: str) -> tuple[str, str]:
    """The text without greetings, and its end if that may yet become some."""
    kept: list[str] = []
    position = 0
    while (start := text.find(_FIRST, position)) >= 0:
        end, are_whole = _read_greetings(text, start)
        is_at_the_end = any(phrase.startswith(text[end : end + len(phrase)]) for phrase in _PHRASES)
        if not are_whole and is_at_the_end and len(text) - start <= _LONGEST_HELD:
            return "".join([*kept, text[position:start]]), text[start:]
        # Where the program's own text has got in between, all is kept.
        kept.append(text[position : start if are_whole else end])
        position = end
    return "".join([*kept, text[position:]]), ""


def _read_greetings(text: str, position: int) -> tuple[int, bool]:
    """Where their pieces stop, and whether every line that began has ended there."""
    seen: Counter[str] = Counter()
    while piece := _PIECE.match(text, position):
        seen[piece[0]] += 1
        if seen["\n"] > seen[_LAST]:
            break
        position = piece.end()
        if seen["\n"] == seen[_FIRST]:
            return position, True
    return position, False
