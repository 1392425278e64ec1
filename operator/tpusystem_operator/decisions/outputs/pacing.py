"""Hands a large system's pods to the scheduler only as fast as it takes them.

The scheduler works through one queue at some 50 pods a second. Thousands of pods at once would
make every other workload in the cluster wait for a minute.
"""

from dataclasses import replace

from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.decision import PodChanges
from tpusystem_operator.decisions.state.draft import Draft

WINDOW = 200


def paced(draft: Draft, changes: PodChanges) -> PodChanges:
    if not _queues_pods(draft, changes):
        return changes
    room = WINDOW - sum(pod.is_queued for pod in draft.all_pods.values())
    if room <= 0:
        # A scheduler that is placing other systems' pods is only busy.
        since = max(draft.memory.pods_queued_at, draft.snapshot.pod_placed_at)
        room = WINDOW if draft.deadlines.passed(deadlines.SCHEDULER_STALL, since) else 0
    ungates = changes.ungates[:room]
    ungated = [new for new in changes.creations if not new.gated][: room - len(ungates)]
    return replace(
        changes, ungates=ungates, creations=[new for new in changes.creations if new.gated] + ungated
    )


def note_queued_pods(draft: Draft, changes: PodChanges) -> None:
    if _queues_pods(draft, changes):
        draft.remember(pods_queued_at=draft.now)


def _queues_pods(draft: Draft, changes: PodChanges) -> bool:
    """Kueue admits a group only when it is complete, so its pods are not paced."""
    any_queued = changes.ungates or any(not new.gated for new in changes.creations)
    return bool(any_queued) and draft.hosts > WINDOW and not draft.pods.queue
