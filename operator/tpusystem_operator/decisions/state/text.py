"""Makes the workers' text safe for status: short, and without control characters."""

import re

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_text(text: str, limit: int) -> str:
    """Keeps the end, where an error usually is."""
    return _UNPRINTABLE.sub("", text[-limit:].replace("\r\n", "\n").replace("\r", "\n"))


def as_line(text: str, limit: int) -> str:
    """Keeps the beginning."""
    return " ".join(as_text(text[:limit], limit).split())
