"""Works out from status what each channel has yet to hear."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tpusystem.api.notifications import ENDED
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.model import labels
from tpusystem_operator.channels import Settings
from tpusystem_operator.notifications import notices
from tpusystem_operator.notifications.notices import Notice

# The first runs of a sweep can end while its last are still being created.
_SUBMISSION_SECONDS = 60

Subject = TPURun | TPUSystem
IsSent = Callable[[Subject, str], bool]


@dataclass(frozen=True)
class Due:
    channel: str
    key: str
    subjects: Sequence[Subject]
    """Each gets the mark, in this order."""
    notice: Notice | None
    """None if only the marks are missing."""

    @property
    def mark(self) -> str:
        return f"{self.channel}/{self.key}"


def for_runs(runs: Iterable[TPURun], is_sent: IsSent, now: float) -> Iterator[Due]:
    sweeps: dict[tuple[str, str, str], list[TPURun]] = defaultdict(list)
    for run in runs:
        for channel in run.status.notifications.channels if run.status.notifications else ():
            if sweep := run.metadata.labels.get(labels.SWEEP):
                sweeps[run.metadata.namespace, sweep, channel].append(run)
            elif not is_sent(run, f"{channel}/{ENDED}"):
                found = (Due(channel, one.key, [run], one) for one in notices.of_run(run))
                yield from (one for one in found if not is_sent(run, one.mark))
    for (_, sweep, channel), members in sweeps.items():
        yield from _for_a_sweep(sweep, channel, members, is_sent, now)


def for_systems(
    systems: Iterable[TPUSystem], settings: Settings, is_sent: IsSent, now: float
) -> Iterator[Due]:
    for system in systems:
        for channel in settings.chosen_by(system.metadata.namespace, system.spec.notify):
            found = (
                Due(channel, one.key, [system], one)
                for one in notices.of_system(system, settings.idle_seconds, now)
            )
            yield from (one for one in found if not is_sent(system, one.mark))


def _for_a_sweep(
    name: str, channel: str, members: Sequence[TPURun], is_sent: IsSent, now: float
) -> Iterator[Due]:
    if unfinished := [run for run in members if not run.status.finished]:
        # A hang would hold the summary up for ever, so the first one is told.
        mark = f"{channel}/{notices.HUNG}"
        for run in unfinished if not any(is_sent(run, mark) for run in members) else ():
            for notice in notices.of_run(run, with_findings=False):
                if notice.key.startswith(notices.HUNG):
                    yield Due(channel, notices.HUNG, [run], notice)
                    return
        return
    unmarked = [run for run in members if not is_sent(run, f"{channel}/{ENDED}")]
    last = max(members, key=lambda run: (run.status.completion_time or 0, run.metadata.name))
    size = last.spec.sweep.size or 0 if last.spec.sweep else 0
    is_whole = len(members) >= size or now > (last.status.completion_time or 0) + _SUBMISSION_SECONDS
    if unmarked and is_whole:
        # The mark on the last to end says that the summary has gone out.
        is_news = any(run is last for run in unmarked)
        in_order = sorted(unmarked, key=lambda run: run is not last)
        yield Due(channel, ENDED, in_order, notices.of_sweep(name, members) if is_news else None)
