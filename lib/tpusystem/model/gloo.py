"""On CPUs, each device prints a line for each new collective. Only the log keeps those."""

import re

_START = "[Gloo] Rank "
_GREETING = re.compile(r"\[Gloo\] Rank [^\n]* Expected number of connected peer ranks is : \d+\n")
_LONGEST = 1000


def without_greetings(output: str) -> str:
    return _GREETING.sub("", output)


class GreetingFilter:
    """For output that comes in pieces, as a greeting does."""

    def __init__(self) -> None:
        self._unfinished = ""

    def feed(self, text: str) -> str:
        text = without_greetings(self._unfinished + text)
        start = text.find(_START, max(text.rfind("\n") + 1, len(text) - _LONGEST))
        text, self._unfinished = (text, "") if start < 0 else (text[:start], text[start:])
        return text
