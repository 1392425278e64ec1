"""Reads the numbers that runs have reported, and sorts runs by one."""

import math
from collections.abc import Sequence
from contextlib import suppress

from tpusystem.api.run import RunStatus, TPURun


def reported_numbers(status: RunStatus) -> dict[str, float]:
    numbers = {}
    for name, text in (status.reported or {}).items():
        with suppress(ValueError):
            numbers[name] = int(text) if text.removeprefix("-").isdecimal() else float(text)
    return numbers


def sorted_by(runs: Sequence[TPURun], name: str) -> list[TPURun]:
    """Sorts lowest first, or highest with `-NAME`. Runs without the number, or with `nan`, come last."""
    sign = -1 if name.startswith("-") else 1

    def key(run: TPURun) -> tuple[bool, float]:
        number = reported_numbers(run.status).get(name.removeprefix("-"), math.nan)
        return (True, 0) if math.isnan(number) else (False, sign * number)

    return sorted(runs, key=key)
