"""Drops runs that were rerun, and sorts runs by a number that they reported."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tpusystem.api.run import RunStatus, TPURun, queue_order
from tpusystem.model import labels


def reported_numbers(status: RunStatus) -> dict[str, float]:
    numbers = {}
    for name, text in (status.reported or {}).items():
        with suppress(ValueError):
            numbers[name] = int(text) if text.removeprefix("-").isdecimal() else float(text)
    return numbers


def oldest_first(runs: Iterable[TPURun]) -> list[TPURun]:
    return sorted(runs, key=lambda run: queue_order(run.metadata, run.status.queued_time))


def not_rerun(runs: Iterable[TPURun]) -> list[TPURun]:
    """Leaves out the runs that were rerun. In a sweep, a rerun takes the place of the run it repeats."""
    ordered = oldest_first(runs)
    repeated = {run.metadata.annotations.get(labels.RERUN_OF) for run in ordered}
    sweeps: dict[str, int] = {}
    for place, run in enumerate(ordered):
        sweeps.setdefault(_group(run), place)
    latest = (run for run in ordered if run.metadata.uid not in repeated)
    return sorted(
        latest, key=lambda run: (sweeps[_group(run)], run.spec.sweep.index if run.spec.sweep else 0)
    )


def sorted_by(runs: Sequence[TPURun], name: str) -> list[TPURun]:
    """Sorts lowest first, or highest with `-NAME`. Runs without the number, or with `nan`, come last."""
    sign = -1 if name.startswith("-") else 1

    def key(run: TPURun) -> tuple[bool, float]:
        number = reported_numbers(run.status).get(name.removeprefix("-"), math.nan)
        return (True, 0) if math.isnan(number) else (False, sign * number)

    return sorted(runs, key=key)


def _group(run: TPURun) -> str:
    return run.metadata.labels.get(labels.SWEEP) or run.metadata.uid
