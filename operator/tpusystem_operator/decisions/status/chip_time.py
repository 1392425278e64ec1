"""Keeps the system's account of its chips' time. It changes only when they, or what they do, change."""

from collections.abc import Sequence

from tpusystem.api.system_spec import Platform
from tpusystem.api.usage import Activity, ChipPeriod, ChipTime
from tpusystem_operator.decisions.draft import Draft

_MOST_PERIODS = 32
_SHORTEST_PERIOD_SECONDS = 3600


def update(draft: Draft) -> None:
    old, chips = draft.status.chip_time, _chips_held(draft)
    activity = _activity(draft) if chips else Activity.IDLE
    if (chips, activity) != ((old.chips, old.activity) if old else (0, Activity.IDLE)):
        periods = _closed(old, draft.now) if old else ()
        since = max(draft.now, old.since) if old else draft.now
        draft.set(chip_time=ChipTime(chips=chips, activity=activity, since=since, periods=periods))


def _chips_held(draft: Draft) -> int:
    """Pods that are on their way out count as they did, until the last has gone."""
    placed = sum(bool(pod.node) and not (pod.gone or pod.finished) for pod in draft.snapshot.pods.values())
    if not draft.status.pods:
        return draft.status.chip_time.chips if placed and draft.status.chip_time else 0
    is_on_tpu = draft.pods.platform is Platform.TPU
    return min(placed, draft.hosts) * draft.size.chips_per_host if is_on_tpu else 0


def _activity(draft: Draft) -> Activity:
    if draft.status.active_run:
        return Activity.RUNNING
    is_recovering = draft.status.recovery.since is not None and not draft.status.stand_down
    return Activity.RECOVERING if is_recovering else Activity.IDLE


def _closed(time: ChipTime, now: float) -> tuple[ChipPeriod, ...]:
    periods = list(time.periods)
    if time.chips:
        periods.append(time.latest_period(now))
        if periods[1:] and now - periods[-2].start <= _SHORTEST_PERIOD_SECONDS:
            periods[-2:] = [_joined(periods[-2:])]
    if len(periods) > _MOST_PERIODS:
        # The pair that is shortest for its age, so that every span from now is known to within a fraction.
        at = min(
            range(len(periods) - 1),
            key=lambda at: (periods[at + 1].end - periods[at].start) / max(now - periods[at].start, 1),
        )
        periods[at : at + 2] = [_joined(periods[at : at + 2])]
    return tuple(periods)


def _joined(periods: Sequence[ChipPeriod]) -> ChipPeriod:
    first, second = periods
    return ChipPeriod(
        start=first.start,
        end=second.end,
        running=round(first.running + second.running, 3),
        recovering=round(first.recovering + second.recovering, 3),
        idle=round(first.idle + second.idle, 3),
    )
