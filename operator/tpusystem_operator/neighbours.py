"""What a decision must know of the rest of a namespace, while one of its runs waits to resume another."""

from collections.abc import Iterable

from tpusystem.api.queue import has_yet_to_take_over
from tpusystem.api.run import TPURun
from tpusystem_operator.decisions.state.snapshot import Neighbours
from tpusystem_operator.facts import Pod
from tpusystem_operator.kube.cache import Cache

# A pod on a lost node is never confirmed gone. This allows for the difference between two clocks.
_SLACK_SECONDS = 30


def neighbours_of(own: Iterable[TPURun], cache: Cache, now: float) -> Neighbours:
    waiting = (run for run in own if has_yet_to_take_over(run.spec, run.status))
    if (namespace := next((run.metadata.namespace for run in waiting), None)) is None:
        return Neighbours()
    runs = {
        uid: run
        for key, some in cache.runs.items()
        if key.namespace == namespace
        for uid, run in some.items()
    }
    systems = {
        system.metadata.uid: system
        for key, system in cache.systems.items()
        if key.namespace == namespace and not system.metadata.deletion_timestamp
    }
    stopping = {
        owner.uid
        for owner, pods in cache.pods.items()
        if owner.namespace == namespace and owner.uid not in systems
        if any(_may_be_running(pod, now) for pod in pods.values())
    }
    active = (system.status.active_run for system in systems.values())
    return Neighbours(list(runs.values()), stopping, any(one and one.uid not in runs for one in active))


def _may_be_running(pod: Pod, now: float) -> bool:
    is_overdue = pod.deletion_deadline is not None and now > pod.deletion_deadline + _SLACK_SECONDS
    return bool(pod.node) and not (pod.gone or pod.finished or is_overdue)
