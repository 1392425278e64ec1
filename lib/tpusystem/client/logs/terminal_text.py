"""Strips escape sequences from workers' text, so that it can colour a terminal but not control it."""

import os
import re
from typing import TextIO

from tpusystem import platforms

COLOUR = r"\x1b\[[0-9;:]*m"
# Control characters but for tab, newline and return; and the marks that reverse the direction of text.
CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


def without_control_codes(text: str, keep_colours: bool = True) -> str:
    kept = re.sub(f"({COLOUR})|{_ESCAPE_SEQUENCE}|{CONTROL}", r"\1" if keep_colours else "", text)
    return f"{kept}\x1b[0m" if "\x1b" in kept else kept


def program_output(text: str, stream: TextIO) -> str:
    """Strips the text only for a terminal. A pipe gets it unchanged."""
    return without_control_codes(text, has_colour(stream)) if stream.isatty() else text


def has_colour(stream: TextIO) -> bool:
    # The old console of Windows prints colour codes as text. The newer terminals set one of these.
    if platforms.WINDOWS and not os.environ.keys() & {"WT_SESSION", "TERM_PROGRAM", "TERM"}:
        return False
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
