"""Asks a system's workers to run the checks or to send their stacks, and waits for the answer."""

import secrets

from tpusystem.api.common import StackGroup
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import SystemFailed
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems.status import is_live, require_workers, situation
from tpusystem.client.systems.waiting import Progress, wait_for
from tpusystem.model import labels


def check(server: Server, resource: Resource, timeout: float | None, progress: Progress | None) -> Resource:
    """Raises `SystemFailed`, which names the culprit, if the system fails before or during the checks."""
    start = _ask(server, resource, labels.CHECK_REQUEST)
    earlier_failure = parse(TPUSystem, start).status.last_failure

    def answered(system: TPUSystem) -> bool:
        failure = system.status.last_failure
        if failure and failure != earlier_failure:
            raise SystemFailed(
                f"TPUSystem {system.metadata.name} failed ({failure.reason}). {failure.message}"
            )
        # Someone else's later request replaces ours, and its answer serves as well.
        return _answers(system, labels.CHECK_REQUEST, system.status.check_request)

    def waiting(system: TPUSystem) -> str:
        if run := system.status.active_run:
            return f"The checks wait for the run {run.name} to end."
        return "The workers are checking their devices." if is_live(system) else situation(system)

    return wait_for(server, start, "to be checked", answered, waiting, timeout, progress)


def stacks(server: Server, resource: Resource, timeout: float | None) -> tuple[StackGroup, ...]:
    def answered(system: TPUSystem) -> bool:
        stacks = system.status.stacks
        return _answers(system, labels.STACKS_REQUEST, stacks.request if stacks else None)

    start = _ask(server, resource, labels.STACKS_REQUEST)
    end = wait_for(server, start, "to send its stacks", answered, situation, timeout, None)
    return tuple(map(StackGroup.model_validate, end["status"]["stacks"].get("groups", ())))


def _ask(server: Server, resource: Resource, annotation: str) -> Resource:
    require_workers(system := parse(TPUSystem, resource))
    request = {"metadata": {"annotations": {annotation: secrets.token_hex(8)}}}
    return server.patch(SYSTEMS.path(system.metadata.namespace, system.metadata.name), request)


def _answers(system: TPUSystem, annotation: str, answered: str | None) -> bool:
    if answered is not None and answered == system.metadata.annotations.get(annotation):
        return True
    require_workers(system)
    return False
