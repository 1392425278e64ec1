"""Accounts for the time of the system's chips. Status changes only when their number or activity does."""

from collections.abc import Sequence

from tpusystem.api.system_spec import Platform
from tpusystem.api.usage import ChipActivity, ChipPeriod, ChipTime
from tpusystem_operator.decisions.state.draft import Draft

_MOST_PERIODS = 32
_SHORTEST_PERIOD_SECONDS = 3600


def update(draft: Draft) -> None:
    old = draft.status.chip_time or ChipTime(chips=0, activity=ChipActivity.IDLE, since=draft.now)
    chips, spare_chips = _chips_held(draft, old)
    activity = _activity(draft) if chips else ChipActivity.IDLE
    if (chips, spare_chips, activity) != (old.chips, old.spare_chips, old.activity):
        since, periods = max(draft.now, old.since), _closed(old, draft.now)
        new = ChipTime(chips=chips, spare_chips=spare_chips, activity=activity, since=since, periods=periods)
        draft.set(chip_time=new)


def _chips_held(draft: Draft, old: ChipTime) -> tuple[int, int]:
    """The members' and the spares' chips. Terminating pods count as before, until the last has gone."""
    placed = {
        spare: sum(bool(pod.node) and not (pod.gone or pod.finished) for pod in pods.values())
        for spare, pods in draft.pods_by_spare.items()
    }
    if not draft.status.pods:
        return (old.chips, old.spare_chips) if placed[None] else (0, 0)
    per_host = draft.size.chips_per_host if draft.pods.platform is Platform.TPU else 0
    members = min(placed.pop(None), draft.hosts)
    return members * per_host, sum(min(count, draft.shape.hosts) for count in placed.values()) * per_host


def _activity(draft: Draft) -> ChipActivity:
    if draft.status.active_run:
        return ChipActivity.RUNNING
    is_recovering = draft.status.recovery.since is not None and not draft.status.stand_down
    return ChipActivity.RECOVERING if is_recovering else ChipActivity.IDLE


def _closed(time: ChipTime, now: float) -> tuple[ChipPeriod, ...]:
    periods = list(time.periods)
    if time.chips or time.spare_chips:
        periods.append(time.latest_period(now))
        if periods[1:] and now - periods[-2].start <= _SHORTEST_PERIOD_SECONDS:
            periods[-2:] = [_joined(periods[-2:])]
    if len(periods) > _MOST_PERIODS:
        # Merge the pair that is shortest for its age, so that usage since any time is known to within a
        # fraction.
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
        spare=round(first.spare + second.spare, 3),
        idle=round(first.idle + second.idle, 3),
    )
