"""Writes workers in the notation of status and of `--workers`: `0-2,5`, or `1/0-3` for slice 1."""

import re
from collections.abc import Iterable

_SPAN = re.compile("([0-9]{1,4}/)?([0-9]{1,4})(?:-([0-9]{1,4}))?")


def as_ranges(names: Iterable[str]) -> str:
    """The names must be in order."""
    spans: list[tuple[str, int, int]] = []
    for name in names:
        slice_index, slash, worker = name.rpartition("/")
        prefix, number = slice_index + slash, int(worker)
        if spans and (spans[-1][0], spans[-1][2]) == (prefix, number - 1):
            spans[-1] = prefix, spans[-1][1], number
        else:
            spans.append((prefix, number, number))
    return ",".join(
        f"{prefix}{first}" + (f"-{last}" if last > first else "") for prefix, first, last in spans
    )


def from_ranges(text: str) -> list[str]:
    """Reverses `as_ranges`, and skips anything that it would not have written."""
    spans = filter(None, map(_SPAN.fullmatch, text.split(",")))
    return [
        f"{span[1] or ''}{number}"
        for span in spans
        for number in range(int(span[2]), int(span[3] or span[2]) + 1)
    ]
