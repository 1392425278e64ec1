"""On CPUs, each device prints a line for each new collective. Only the log keeps those."""

import re

_GREETING = re.compile(r"\[Gloo\] Rank \d+ is connected to \d+ peer ranks\.[^\n]* is : \d+\n")


def without_greetings(output: str) -> str:
    return _GREETING.sub("", output)
