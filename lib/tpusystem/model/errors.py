"""The error for a spec that cannot work, and the wording that its messages share."""

from collections.abc import Iterable


class InvalidSpec(ValueError):
    """A spec cannot work, and retrying will not help. The message says what is wrong and what to do."""


def listed(items: Iterable[object], conjunction: str = "and", limit: int = 8) -> str:
    """Join items as a sentence does: "a, b and c". Messages end up in status, so long lists are cut."""
    words = [str(item) for item in items]
    if len(words) > limit:
        words[limit:] = [f"{len(words) - limit} more"]
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def byte_count(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"


def quoted(value: object, limit: int = 64) -> str:
    """Show what the user wrote, cut to a length that suits a message."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."
