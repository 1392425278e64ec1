"""Asks a system's workers to run the checks or to send their stacks, and waits for the answer."""

import secrets

from tpusystem.api.common import StackGroup
from tpusystem.api.deep_check import LONGEST_SECONDS, DeepCheck, seconds_in
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import Conflict, SystemFailed, WaitTimeout
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems.status import is_live, require_workers, situation
from tpusystem.client.systems.waiting import Progress, wait_for
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec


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
        if system.status.launch and system.status.launch.deep_check:
            return f"The checks wait. {how_to_stop_a_deep_check(system.metadata.name)}"
        return "The workers are checking their devices." if is_live(system) else situation(system)

    return wait_for(server, start, "to be checked", answered, waiting, timeout, progress)


def check_deeply(
    server: Server, resource: Resource, seconds: int | None, timeout: float | None, progress: Progress | None
) -> DeepCheck:
    if seconds is not None and not 1 <= seconds <= LONGEST_SECONDS:
        raise InvalidSpec(
            f"A deep check runs its steps for 1 to {LONGEST_SECONDS:,} seconds, not {seconds:,}."
        )
    start = _ask(server, resource, labels.DEEP_CHECK_REQUEST, f":{seconds}" if seconds else "")

    metadata = parse(TPUSystem, start).metadata

    def answered(system: TPUSystem) -> bool:
        result, request = system.status.deep_check, system.metadata.annotations.get(labels.DEEP_CHECK_REQUEST)
        if result and result.request == metadata.annotations[labels.DEEP_CHECK_REQUEST]:
            return True
        if not request:
            raise Conflict(f"Somebody has stopped the deep check of {metadata.name}.")
        # A shorter check proves less.
        if seconds_in(request) != seconds:
            raise Conflict(
                f"Somebody has replaced the deep check of {metadata.name} by one of another length."
            )
        return _answers(system, labels.DEEP_CHECK_REQUEST, result.request if result else None)

    def waiting(system: TPUSystem) -> str:
        if run := system.status.active_run:
            return (
                f"The deep check gives way to runs, and begins when {run.name} and any after it have ended."
            )
        if order := system.status.launch and system.status.launch.deep_check:
            return f"Timing the links, and then running training steps on every chip for {order.seconds:,} s."
        return "Waiting for the operator to begin the deep check." if is_live(system) else situation(system)

    try:
        end = wait_for(server, start, "to be checked", answered, waiting, timeout, progress)
    except WaitTimeout as error:
        raise WaitTimeout(f"{error} {how_to_stop_a_deep_check(metadata.name)}") from None
    return DeepCheck.model_validate(end["status"]["deepCheck"])


def how_to_stop_a_deep_check(name: str) -> str:
    return f"The deep check carries on. To stop it: kubectl annotate tpus {name} {labels.DEEP_CHECK_REQUEST}-"


def stacks(server: Server, resource: Resource, timeout: float | None) -> tuple[StackGroup, ...]:
    def answered(system: TPUSystem) -> bool:
        stacks = system.status.stacks
        return _answers(system, labels.STACKS_REQUEST, stacks.request if stacks else None)

    start = _ask(server, resource, labels.STACKS_REQUEST)
    end = wait_for(server, start, "to send its stacks", answered, situation, timeout, None)
    return tuple(map(StackGroup.model_validate, end["status"]["stacks"].get("groups", ())))


def _ask(server: Server, resource: Resource, annotation: str, suffix: str = "") -> Resource:
    require_workers(system := parse(TPUSystem, resource))
    request = {"metadata": {"annotations": {annotation: secrets.token_hex(8) + suffix}}}
    return server.patch(SYSTEMS.path(system.metadata.namespace, system.metadata.name), request)


def _answers(system: TPUSystem, annotation: str, answered: str | None) -> bool:
    if answered is not None and answered == system.metadata.annotations.get(annotation):
        return True
    require_workers(system)
    return False
