"""What needs somebody now, the most urgent first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from tpusystem.api.common import Culprit
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Phase
from tpusystem.client.diagnostics.explanation import from_run, from_system
from tpusystem.client.systems.status import UNSEEN, is_current
from tpusystem.model import labels
from tpusystem_cli.views.quantities import long_time
from tpusystem_cli.views.system import health_problem

RECENT_SECONDS = 24 * 3600
IDLE_SECONDS = 15 * 60
_UNSEEN_SECONDS = 60


class Urgency(IntEnum):
    HOLDS_CHIPS_UP = 0
    HAS_FAILED = 1
    IS_DOUBTFUL = 2


@dataclass(frozen=True)
class Concern:
    urgency: Urgency
    subject: TPURun | TPUSystem
    reason: str
    message: str
    culprits: Sequence[Culprit] = ()
    since: float | None = None
    others: int = 0
    """How many more runs of its sweep have the same."""

    @property
    def page(self) -> str:
        return "run" if isinstance(self.subject, TPURun) else "system"


def concerns(runs: Sequence[TPURun], systems: Iterable[TPUSystem], now: float) -> list[Concern]:
    repeated = {run.metadata.annotations.get(labels.RERUN_OF) for run in runs}
    recent = (run for run in runs if (run.status.completion_time or now) > now - RECENT_SECONDS)
    found = [one for run in recent if run.metadata.uid not in repeated for one in _of_run(run, now)]
    found += (one for system in systems for one in _of_system(system, now))
    merged: dict[tuple[str, str], Concern] = {}
    for one in sorted(found, key=lambda one: (one.urgency, -(one.since or now), one.subject.metadata.name)):
        metadata = one.subject.metadata
        key = metadata.labels.get(labels.SWEEP) or metadata.uid, one.reason
        first = merged.setdefault(key, one)
        if first.subject is not one.subject:
            merged[key] = replace(first, others=first.others + 1)
    return list(merged.values())


def chips_held(system: TPUSystem) -> int:
    time = system.status.chip_time
    return time.all_chips if time else 0


def _of_run(run: TPURun, now: float) -> Iterator[Concern]:
    status = run.status
    if status.phase is RunPhase.RUNNING and (found := status.diagnosis):
        yield Concern(Urgency.HOLDS_CHIPS_UP, run, found.reason, found.message, found.culprits, found.since)
    elif status.phase is RunPhase.RUNNING and status.paused:
        yield Concern(Urgency.HOLDS_CHIPS_UP, run, "Paused", status.message or "It waits in a debugger.")
    elif status.phase is RunPhase.FAILED and not status.resumed_by:
        why = from_run(run)
        yield Concern(
            Urgency.HAS_FAILED, run, why.reason or "Failed", why.message, why.culprits, status.completion_time
        )
    elif status.phase is None and now > run.metadata.creation_timestamp + _UNSEEN_SECONDS:
        yield Concern(Urgency.IS_DOUBTFUL, run, "Unseen", UNSEEN, since=run.metadata.creation_timestamp)
    for finding in status.findings or ():
        yield Concern(
            Urgency.IS_DOUBTFUL,
            run,
            finding.reason,
            finding.message,
            finding.culprits,
            status.completion_time,
        )


def _of_system(system: TPUSystem, now: float) -> Iterator[Concern]:
    status = system.status
    if is_current(system) and (status.phase in (Phase.FAILED, Phase.RECOVERING) or status.holds("Stalled")):
        why = from_system(system)
        since = status.last_failure.time if status.last_failure else None
        yield Concern(Urgency.HAS_FAILED, system, why.reason or "Failed", why.message, why.culprits, since)
    elif status.phase is Phase.READY and (problem := health_problem(status)):
        yield Concern(Urgency.IS_DOUBTFUL, system, "Unhealthy", problem)
    if status.held_outputs and status.held_outputs.message:
        yield Concern(Urgency.IS_DOUBTFUL, system, "OutputsHeld", status.held_outputs.message)
    if (chips := chips_held(system)) and status.idle_since and now > status.idle_since + IDLE_SECONDS:
        idle = long_time(int(now - status.idle_since) // 60 * 60)
        advice = f"`kubectl tpu shutdown {system.metadata.name}` frees them."
        yield Concern(
            Urgency.IS_DOUBTFUL,
            system,
            "Idle",
            f"It has held {chips:,} chips for {idle} without a run. {advice}",
            since=status.idle_since,
        )
