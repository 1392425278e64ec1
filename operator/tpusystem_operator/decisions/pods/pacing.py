"""Hands a large system's pods to the scheduler only as fast as it takes them.

The scheduler works through one queue at some 50 pods a second. Thousands of pods at once would
make every other workload in the cluster wait for a minute.
"""

from tpusystem_operator.decisions.draft import Draft

WINDOW = 200

# A scheduler that places gangs takes none until it has them all.
_PATIENCE_SECONDS = 10


def limit(draft: Draft) -> None:
    bound_for_the_queue = len(draft.ungates) + sum(not new.gated for new in draft.creations)
    if not bound_for_the_queue or draft.hosts <= WINDOW or draft.pods.queue:
        return
    room = WINDOW - sum(pod.is_queued for pod in draft.snapshot.pods.values())
    if room <= 0:
        room = WINDOW if draft.due(draft.memory.pods_released_at + _PATIENCE_SECONDS) else 0
    if room:
        draft.remember(pods_released_at=draft.now)
    del draft.ungates[room:]
    ungated = [new for new in draft.creations if not new.gated][: room - len(draft.ungates)]
    draft.creations = [new for new in draft.creations if new.gated] + ungated
