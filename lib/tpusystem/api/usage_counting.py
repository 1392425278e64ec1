"""Brings a usage record up to date from the status of runs and systems.

The operator stores the result, and a client only shows it, so both give the same hours. Only time after the
record's `until` is added, so counting may be repeated, cut short or left for later.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.usage import AttemptRecord, ChipTime
from tpusystem.api.usage_record import (
    REFRESH_SECONDS,
    Account,
    OpenAttempt,
    Reading,
    Span,
    UsageEntry,
    UsageRecord,
    UsageSource,
)

# A system's status is written just after its runs'. That gap must not be counted as a deleted run.
_SLACK_SECONDS = 2
_SLACK_SHARE = 0.01
_SHORTEST_SPAN_SECONDS = 3600

_AttemptKey = tuple[str, int]
"""The run's UID, and the attempt's number."""


@dataclass(frozen=True)
class _HeldChipTime:
    """The chip time that a system has held since the last count."""

    uid: str
    account: Account
    spans: Sequence[Span]
    reading: Reading | None
    """It is None once the system has been deleted."""
    chips: int


def count(
    record: UsageRecord,
    runs: Sequence[TPURun],
    systems: Sequence[TPUSystem],
    now: float,
    deleted_at: Mapping[str, float] | None = None,
) -> UsageRecord:
    """`deleted_at` says, by UID, when those of `runs` and `systems` that no longer exist were deleted."""
    deleted_at = deleted_at or {}
    # These times come from another machine's clock, which may be ahead of ours.
    now = max(now, record.until, *_latest_times(runs, systems))
    held = list(filter(None, (_held_by(system, record, now, deleted_at) for system in systems)))
    going_on = _running_attempts(runs, systems, deleted_at)
    on_system: dict[str, list[OpenAttempt]] = defaultdict(list)
    for one in _attempts(record, runs, systems):
        on_system[one.attempt.system].append(one)
    running: dict[str, float] = defaultdict(float)
    for system in held:
        running[system.account.system] += sum(span.running for span in system.spans)
    for name, attempts in on_system.items():
        on_system[name] = _with_unseen_ends(attempts, going_on, running[name], record.until, now)

    all_attempts = [one for attempts in on_system.values() for one in attempts]
    new = [(one.account, span) for one in all_attempts if one.attempt.end for span in spans_of(one, now)]
    for system in held:
        new += _without_runs(system, [one.attempt for one in on_system[system.account.system]], now)
    return UsageRecord(
        until=now,
        entries=_with_new_spans(record.entries, new),
        open_attempts=tuple(one for one in all_attempts if one.attempt.end is None),
        readings={one.uid: one.reading for one in held if one.reading},
    )


def spans_of(one: OpenAttempt, now: float) -> Iterator[Span]:
    """Repeated work comes first in an attempt, and a hang or a failure last. Saves are spread evenly."""
    attempt = one.attempt
    end = max(attempt.end or now, attempt.start)
    lost_since = max(end - (attempt.lost_seconds or 0), attempt.start)
    start, chips = attempt.start, attempt.chips
    for kind, seconds in (("repeated", attempt.repeated_seconds), ("unknown", attempt.unknown_seconds)):
        if seconds:
            until = min(start + seconds, lost_since)
            yield Span(start, until, **{kind: chips * (until - start)})
            start = until
    blocked = min(attempt.checkpointing_seconds or 0, lost_since - start)
    yield Span(start, lost_since, chips * (lost_since - start - blocked), checkpointing=chips * blocked)
    yield Span(lost_since, end, lost=attempt.chips * (end - lost_since))


def _latest_times(runs: Sequence[TPURun], systems: Sequence[TPUSystem]) -> Iterator[float]:
    yield from (one.end or one.start for run in runs for one in (run.status.history or ())[-1:])
    yield from (system.status.chip_time.since for system in systems if system.status.chip_time)


def _attempts(
    record: UsageRecord, runs: Sequence[TPURun], systems: Sequence[TPUSystem]
) -> Iterable[OpenAttempt]:
    """Returns the attempts that are not in the record's entries yet."""
    found = {(one.run_uid, one.attempt.attempt): one for one in record.open_attempts}
    system_labels = {system.metadata.name: system.metadata.labels for system in systems}
    for run in runs:
        for attempt in run.status.history or ():
            known = found.get(key := (run.metadata.uid, attempt.attempt))
            if attempt.chips and (known or attempt.end is None or attempt.end > record.until):
                # An attempt that was restored from a backup, or adopted, is already counted up to `until`.
                start = known.attempt.start if known else max(attempt.start, record.until)
                inherited = system_labels.get(attempt.system, known.account.labels if known else {})
                account = Account(
                    source=UsageSource.RUN,
                    system=attempt.system,
                    accelerator=attempt.accelerator,
                    owner=run.spec.owner or None,
                    labels=inherited | {name: value for name, value in run.metadata.labels.items() if value},
                    simulated=bool(attempt.simulated),
                )
                end = attempt.end
                is_late = end is None or (known and end > record.until + 2 * REFRESH_SECONDS)
                if record.until and is_late and attempt.system not in system_labels:
                    # The system was deleted while the operator was away, so the recorded end is too late.
                    end = max(start, record.until)
                rest = attempt.model_copy(update={"start": start, "end": end})
                found[key] = OpenAttempt(run_uid=run.metadata.uid, account=account, attempt=rest)
    return found.values()


def _running_attempts(
    runs: Sequence[TPURun], systems: Sequence[TPUSystem], deleted_at: Mapping[str, float]
) -> set[_AttemptKey]:
    """Returns the attempts that an existing run or system still shows as running."""
    of_runs = {
        (run.metadata.uid, one.attempt)
        for run in runs
        for one in run.status.history or ()
        if one.end is None and run.metadata.uid not in deleted_at
    }
    active = (system.status.active_run for system in systems if _end_of(system, deleted_at) is None)
    return of_runs | {(run.uid, run.attempt) for run in active if run}


def _with_unseen_ends(
    attempts: Sequence[OpenAttempt], going_on: Set[_AttemptKey], running: float, until: float, now: float
) -> list[OpenAttempt]:
    """A run that is deleted mid-attempt records no end. It is charged its system's unexplained run time."""
    in_order = sorted(attempts, key=lambda one: one.attempt.start)
    are_known = [one.attempt.end or (one.run_uid, one.attempt.attempt) in going_on for one in in_order]
    rest = running - _chip_seconds([one.attempt for one in compress(in_order, are_known)], until, now, now)
    for at, one in enumerate(in_order):
        if not are_known[at]:
            start, chips = max(one.attempt.start, until), max(one.attempt.chips, 1)
            latest = in_order[at + 1].attempt.start if at + 1 < len(in_order) else now
            end = min(start + max(rest, 0) / chips, max(latest, start))
            rest -= chips * (end - start)
            in_order[at] = one.model_copy(update={"attempt": one.attempt.model_copy(update={"end": end})})
    return in_order


def _end_of(system: TPUSystem, deleted_at: Mapping[str, float]) -> float | None:
    return system.metadata.deletion_timestamp or deleted_at.get(system.metadata.uid)


def _held_by(
    system: TPUSystem, record: UsageRecord, now: float, deleted_at: Mapping[str, float]
) -> _HeldChipTime | None:
    if (time := system.status.chip_time) is None:
        return None
    uid, shape, end = system.metadata.uid, system.status.shape, _end_of(system, deleted_at)
    until = max(min(end or now, now), record.until)
    periods = _periods(time, until)
    totals = functools.reduce(Span.joined, periods, Span(until, until))
    chips, spans = time.all_chips, [period.after(record.until) for period in periods]
    if before := record.readings.get(uid):
        growth = [new - old for new, old in zip(totals.amounts, before.totals.amounts, strict=True)]
        # If the totals fell by more than a late write explains, the status was restored from a backup.
        if min(growth) >= -_SLACK_SECONDS * max(before.chips, 1):
            start = min((span.start for span in spans if any(span.amounts)), default=record.until)
            last = max((span.end for span in spans if any(span.amounts)), default=until)
            spans = [Span(start, last, *(max(amount, 0) for amount in growth))]
    account = Account(
        source=UsageSource.NO_RUN,
        system=system.metadata.name,
        accelerator=shape.accelerator if shape else system.spec.accelerator,
        labels=system.metadata.labels,
        simulated=bool(system.status.simulated),
    )
    reading = None if end else Reading(chips=chips, totals=totals)
    return _HeldChipTime(uid, account, spans, reading, chips)


def _periods(time: ChipTime, now: float) -> list[Span]:
    periods = [*time.periods, time.latest_period(now)]
    return [Span(one.start, one.end, one.running, one.recovering, one.idle, one.spare) for one in periods]


def _without_runs(
    held: _HeldChipTime, attempts: Sequence[AttemptRecord], now: float
) -> Iterator[tuple[Account, Span]]:
    slack = _SLACK_SECONDS * max([held.chips, *(one.chips for one in attempts)])
    for span in held.spans:
        yield held.account, span._replace(running=0)
        rest = span.running - _chip_seconds(attempts, span.start, span.end, now) if span.running else 0
        if rest > max(slack, _SLACK_SHARE * span.running):
            yield held.account.model_copy(update={"source": UsageSource.UNKNOWN_RUN}), Span(*span[:2], rest)


def _chip_seconds(attempts: Iterable[AttemptRecord], start: float, end: float, now: float) -> float:
    return sum(one.chips * max(min(one.end or now, end) - max(one.start, start), 0) for one in attempts)


def _with_new_spans(
    entries: Sequence[UsageEntry], new: Iterable[tuple[Account, Span]]
) -> tuple[UsageEntry, ...]:
    by_key = {entry.account.key: entry for entry in entries}
    grown: dict[tuple[object, ...], tuple[Account, list[Span]]] = {}
    for account, exact in new:
        if any((span := exact.rounded()).amounts):
            if (key := account.key) not in grown:
                grown[key] = account, list(by_key[key].spans if key in by_key else ())
            spans = grown[key][1]
            is_short = spans and span.end - spans[-1].start <= _SHORTEST_SPAN_SECONDS
            if is_short and account.source is not UsageSource.RUN:
                spans[-1] = spans[-1].joined(span)
            else:
                spans.append(span)
    by_key |= {
        key: UsageEntry(account=account, spans=tuple(spans)) for key, (account, spans) in grown.items()
    }
    return tuple(by_key.values())
