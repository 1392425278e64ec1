"""Filters Gloo's greetings: the line that each CPU device prints for each new collective.

Each device's thread writes its line in several fragments, so the fragments of different lines get mixed.
"""

import re
from collections import Counter

_FIRST = "[Gloo] Rank "
_LAST = "Expected number of connected peer ranks is : "
_PHRASES = (_FIRST, " is connected to ", " peer ranks. ", _LAST)
_FRAGMENT = re.compile("|".join([*map(re.escape, _PHRASES), r"\d+", "\n"]))
_LONGEST_HELD = 1 << 14


def without_greetings(output: str) -> str:
    return "".join(_split(output))


class GreetingFilter:
    """Filters output that arrives in fragments, and holds back a greeting that is not complete yet."""

    def __init__(self) -> None:
        self._unfinished = ""

    def feed(self, text: str) -> str:
        text, self._unfinished = _split(self._unfinished + text)
        return text


def _split(text: str) -> tuple[str, str]:
    """Returns the text without greetings, and separately any end that may still become a greeting."""
    kept: list[str] = []
    position = 0
    while (start := text.find(_FIRST, position)) >= 0:
        end, are_whole = _read_greetings(text, start)
        is_at_the_end = any(phrase.startswith(text[end : end + len(phrase)]) for phrase in _PHRASES)
        if not are_whole and is_at_the_end and len(text) - start <= _LONGEST_HELD:
            return "".join([*kept, text[position:start]]), text[start:]
        # If the program's own text is mixed in, nothing is removed.
        kept.append(text[position : start if are_whole else end])
        position = end
    return "".join([*kept, text[position:]]), ""


def _read_greetings(text: str, position: int) -> tuple[int, bool]:
    """Returns where the greetings' fragments stop, and whether all of their lines are complete."""
    seen: Counter[str] = Counter()
    while fragment := _FRAGMENT.match(text, position):
        seen[fragment[0]] += 1
        if seen["\n"] > seen[_LAST]:
            break
        position = fragment.end()
        if seen["\n"] == seen[_FIRST]:
            return position, True
    return position, False
