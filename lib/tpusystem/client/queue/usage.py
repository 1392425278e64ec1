"""Adds up chip-hours from what runs and systems have recorded in their status."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tpusystem.api.common import Model, Timestamp
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.usage import AttemptRecord, ChipPeriod
from tpusystem.model.catalog import read_accelerator
from tpusystem.model.errors import InvalidSpec, listed, quoted

NO_RUN = "(no run)"
DELETED_RUNS = "(deleted runs)"
NONE = "(none)"

# A system's account lags its runs' by a write, which must not pass for a run that was deleted.
_SLACK_SECONDS = 2
_SLACK_SHARE = 0.01

Prices = float | Mapping[str, float]
"""Of one chip for an hour: for all, or by accelerator."""


class UsageRow(Model):
    name: str
    running: float = 0
    lost: float = 0
    idle: float = 0
    spare: float = 0
    total: float = 0
    cost: float | None = None


class Usage(Model):
    by: str
    since: Timestamp | None
    """What was asked for."""
    until: Timestamp
    records_since: Timestamp | None
    """When the oldest record begins. Nothing is known of the time before, or of deleted systems' idling."""
    simulated: bool
    """True when CPU devices stood in for any of the chips."""
    rows: tuple[UsageRow, ...]
    """In chip-hours, the largest first."""


class _Share(NamedTuple):
    """Chip-seconds."""

    system: str
    accelerator: str
    run: TPURun | None
    running: float = 0
    lost: float = 0
    idle: float = 0
    spare: float = 0

    @property
    def total(self) -> float:
        return self.running + self.lost + self.idle + self.spare


def add_up(
    runs: Sequence[TPURun],
    systems: Sequence[TPUSystem],
    by: str,
    since: float | None,
    now: float,
    prices: Prices | None = None,
) -> Usage:
    """`by` is `owner`, `system` or a label's name. A run without that label has its system's."""
    start = -math.inf if since is None else since
    records = [(run, record) for run in runs for record in run.status.history or ()]
    on_system = defaultdict(list)
    for _, record in records:
        on_system[record.system].append(record)
    shares = [_of_attempt(run, record, start, now) for run, record in records]
    for system in systems:
        shares += _of_system(system, on_system[system.metadata.name], start, now)
    labels_of = {system.metadata.name: system.metadata.labels for system in systems}
    _check_grouping(by, [*labels_of.values(), *(run.metadata.labels for run in runs)])
    groups = defaultdict(list)
    for share in shares:
        if share.total:
            groups[_name_of(share, by, labels_of.get(share.system, {}))].append(share)
    by_accelerator = None if prices is None else _by_accelerator(prices, shares)
    rows = (_row(name, members, by_accelerator) for name, members in groups.items())
    beginnings = [record.start for _, record in records]
    beginnings += [period.start for system in systems for period in _periods(system, now)[:1]]
    return Usage(
        by=by,
        since=since,
        until=now,
        records_since=min(beginnings, default=None),
        simulated=any(one.simulated for _, one in records) or any(one.status.simulated for one in systems),
        rows=tuple(sorted(rows, key=lambda row: (-row.total, row.name))),
    )


def _of_attempt(run: TPURun, record: AttemptRecord, start: float, now: float) -> _Share:
    """Its lost time is taken to lie at its end, where a hang or a failure has put it."""
    end = record.end or now
    held = _overlap(record.start, end, start, math.inf)
    lost = min(record.lost_seconds or 0, held)
    return _Share(record.system, record.accelerator, run, record.chips * (held - lost), record.chips * lost)


def _of_system(
    system: TPUSystem, records: Sequence[AttemptRecord], start: float, now: float
) -> Iterator[_Share]:
    """What no run's record covers. A period that `start` cuts is shared out evenly."""
    name, shape = system.metadata.name, system.status.shape
    accelerator = shape.accelerator if shape else system.spec.accelerator
    for period in _periods(system, now):
        if part := _overlap(period.start, period.end, start, math.inf):
            part /= period.end - period.start
            lost, idle, spare = (seconds * part for seconds in (period.recovering, period.idle, period.spare))
            yield _Share(name, accelerator, None, lost=lost, idle=idle, spare=spare)
            known = (
                one.chips * _overlap(one.start, one.end or now, period.start, period.end) for one in records
            )
            rest = period.running - sum(known)
            slack = _SLACK_SECONDS * max((one.chips for one in records), default=0)
            if rest > max(slack, _SLACK_SHARE * period.running):
                yield _Share(name, accelerator, None, running=rest * part)


def _periods(system: TPUSystem, now: float) -> list[ChipPeriod]:
    time = system.status.chip_time
    return (
        [*time.periods, *([time.latest_period(now)] if time.chips or time.spare_chips else [])]
        if time
        else []
    )


def _overlap(start: float, end: float, other_start: float, other_end: float) -> float:
    return max(min(end, other_end) - max(start, other_start), 0)


def _check_grouping(by: str, all_labels: Sequence[Mapping[str, str]]) -> None:
    known = {key for some in all_labels for key in some}
    if by not in ("owner", "system") and by.removeprefix("label:") not in known:
        choices = listed(["owner", "system", *sorted(known)], "or", limit=12)
        raise InvalidSpec(f"No run or system has the label {quoted(by)}. Usage can be by {choices}.")


def _name_of(share: _Share, by: str, system_labels: Mapping[str, str]) -> str:
    if by == "system":
        return share.system
    if by == "owner":
        own = share.run and share.run.spec.owner
    else:
        key = by.removeprefix("label:")
        own = (share.run and share.run.metadata.labels.get(key)) or system_labels.get(key)
    return own or (NONE if share.run else DELETED_RUNS if share.running else NO_RUN)


def _by_accelerator(prices: Prices, shares: Sequence[_Share]) -> dict[str, float]:
    used = {share.accelerator for share in shares if share.total}
    if isinstance(prices, Mapping):
        known = {read_accelerator(name).generation.name: price for name, price in prices.items()}
    else:
        known = dict.fromkeys(used, prices)
    if not all(0 <= price < math.inf for price in known.values()):
        raise InvalidSpec("A price must be a number that is not negative.")
    if unpriced := sorted(used - known.keys()):
        raise InvalidSpec(f"There is no price for {listed(unpriced)}. Give one for each, or one for all.")
    return known


def _row(name: str, shares: Sequence[_Share], prices: Mapping[str, float] | None) -> UsageRow:
    hours = {
        kind: sum(getattr(share, kind) for share in shares) / 3600
        for kind in ("running", "lost", "idle", "spare")
    }
    cost = None
    if prices is not None:
        cost = sum(one.total / 3600 * prices[one.accelerator] for one in shares)
    return UsageRow(name=name, total=sum(hours.values()), cost=cost, **hours)
