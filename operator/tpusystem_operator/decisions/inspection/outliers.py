"""Finds the workers whose readings stand out from the rest, for `kubectl tpu top`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median, median_high, median_low

from pydantic.alias_generators import to_camel

from tpusystem.api.common import Culprit
from tpusystem.api.watching import MOST_SURVEYED_WORKERS, Readings, SurveyedWorker
from tpusystem.model.records import MOST_RECENT_LAUNCHES

# In median absolute deviations. It is over five sigmas, which noise does not reach among thousands of hosts.
_DEVIATIONS = 8
# Hosts do not answer at the same instant, and go on launching meanwhile.
_ANSWERS_APART_SECONDS = 10
_SHORTEST_STEP_SECONDS = 1e-6
_MIB = 2**20


@dataclass(frozen=True)
class _OutlierRule:
    """A reading stands out only when it is beyond both floors, and beyond the spread of the others."""

    floor: float
    share: float = 0
    """A second floor, as a part of the usual value."""
    low_is_worse: bool = False
    either_way: bool = False


def rank(
    workers: Sequence[SurveyedWorker], culprits: Collection[Culprit]
) -> tuple[Readings, tuple[SurveyedWorker, ...]]:
    """The median readings, and the workers most worth a look: culprits, the silent, outliers, the rest."""
    columns = {name: _column(workers, name) for name in Readings.model_fields}
    medians = Readings.model_validate(
        {name: _median(list(column.values())) for name, column in columns.items() if column}
    )
    excesses: list[dict[str, float]] = [{} for _ in workers]
    for name, rule in _rules(medians.step_seconds).items():
        for index, excess in _outliers(columns[name], rule).items():
            excesses[index][to_camel(name)] = excess
    blamed = {(culprit.slice, culprit.worker) for culprit in culprits}

    def order(index: int) -> tuple[bool, bool, float, tuple[int, int]]:
        worker = workers[index]
        place = worker.slice, worker.worker
        return place not in blamed, worker.answered, -max(excesses[index].values(), default=0), place

    chosen = sorted(range(len(workers)), key=order)[:MOST_SURVEYED_WORKERS]
    return medians, tuple(
        workers[i].model_copy(
            update={"readings": _sane(workers[i].readings), "unusual": tuple(excesses[i]) or None}
        )
        for i in chosen
    )


def _rules(step_seconds: float | None) -> dict[str, _OutlierRule]:
    step = max(step_seconds or 1, _SHORTEST_STEP_SECONDS)
    return {
        "launches": _OutlierRule(MOST_RECENT_LAUNCHES + _ANSWERS_APART_SECONDS / step, low_is_worse=True),
        "step_seconds": _OutlierRule(0.005, share=0.2),
        "late_seconds": _OutlierRule(max(0.01, step / 10)),
        # A stuck host may spin while the others sleep, or sleep while they spin.
        "cpu_cores": _OutlierRule(0.5, share=0.5, either_way=True),
        "memory_bytes": _OutlierRule(512 * _MIB, share=0.25),
        "hbm_bytes": _OutlierRule(256 * _MIB, share=0.1),
        "hbm_limit_bytes": _OutlierRule(256 * _MIB, share=0.05, low_is_worse=True),
        "duty_cycle_percent": _OutlierRule(15, low_is_worse=True),
    }


def _column(workers: Sequence[SurveyedWorker], name: str) -> dict[int, float]:
    """By the worker's index."""
    values = ((i, getattr(worker.readings, name)) for i, worker in enumerate(workers) if worker.answered)
    return {index: value for index, value in values if _is_sane(value)}


def _is_sane(value: float | None) -> bool:
    """An agent may send any number, and the API server refuses a whole status for one NaN."""
    return value is not None and 0 <= value < 2**62


def _sane(readings: Readings) -> Readings:
    return Readings.model_validate({name: value for name, value in readings if _is_sane(value)})


def _median(values: Sequence[float]) -> float:
    return int(median(values)) if isinstance(values[0], int) else round(median(values), 6)


def _outliers(column: dict[int, float], rule: _OutlierRule) -> dict[int, float]:
    """How many times the tolerated distance each is from the usual value."""
    if not column:
        return {}
    # The better of the two middle values, so that of two hosts the worse is held against the other.
    usual = (median_high if rule.low_is_worse else median_low)(column.values())
    spread = median_low(abs(value - usual) for value in column.values())
    tolerated = max(rule.floor, rule.share * usual, _DEVIATIONS * spread)
    return {
        index: abs(value - usual) / tolerated
        for index, value in column.items()
        if abs(value - usual) > tolerated and (rule.either_way or (value < usual) == rule.low_is_worse)
    }
