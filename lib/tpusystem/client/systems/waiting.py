"""Waits for the operator to act on a TPUSystem."""

import math
from collections.abc import Callable

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State
from tpusystem.api.system_status import Phase
from tpusystem.client.errors import Conflict, OutputsHeld, SystemFailed, WaitTimeout
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.systems import held_outputs
from tpusystem.client.systems.status import (
    UNSEEN,
    UNSEEN_SECONDS,
    is_current,
    situation,
)

Progress = Callable[[str], None]
"""Is called with what is being waited for, each time that changes."""


def wait_for(
    server: Server,
    start: Resource,
    goal: str,
    reached: Callable[[TPUSystem], bool],
    explain: Callable[[TPUSystem], str],
    timeout: float | None,
    progress: Progress | None,
) -> Resource:
    latest, said, told = start, UNSEEN, None
    limit = math.inf if timeout is None else max(timeout, 0)
    # A watch yields only changes, so a second watch starts when it is time to show `UNSEEN`.
    for quiet, seconds in ((True, min(limit, UNSEEN_SECONDS)), (False, limit - UNSEEN_SECONDS)):
        for resource in watch(server, SYSTEMS, latest, seconds) if seconds >= 0 else ():
            latest, system = resource, parse(TPUSystem, resource)
            if is_current(system) and reached(system):
                return resource
            said = explain(system)
            # After the operator's first answer, an edit is unseen only for an instant.
            if progress and said != told and (said != UNSEEN or not (quiet or told)):
                progress(told := said)
    raise WaitTimeout(f"Waited {timeout:g} s for TPUSystem {start['metadata']['name']} {goal}. {said}")


def is_ready(system: TPUSystem) -> bool:
    """Raises if it will not become ready."""
    status = system.status
    if status.holds("Stalled"):
        raise SystemFailed(f"TPUSystem {system.metadata.name} cannot become ready. {situation(system)}")
    _raise_if_held_up(system)
    if not status.holds("Ready") or status.holds("UpdatePending"):
        return False
    acted_on = status.initialize_token == system.spec.initialize_token
    if status.phase is Phase.SHUTDOWN and (acted_on or system.spec.state is State.SHUTDOWN):
        raise Conflict(f"TPUSystem {system.metadata.name} did not stay up. {situation(system)}")
    return acted_on and status.phase in (Phase.READY, Phase.RELEASED)


def is_shut_down(system: TPUSystem) -> bool:
    """Raises if it will not shut down."""
    if system.spec.state is not State.SHUTDOWN:
        raise Conflict(f"TPUSystem {system.metadata.name} was initialized again while it shut down.")
    _raise_if_held_up(system)
    return system.status.phase is Phase.SHUTDOWN


def _raise_if_held_up(system: TPUSystem) -> None:
    ready = system.status.condition("Ready")
    if ready and ready.reason == "OutputsHeld":
        raise OutputsHeld(f"{ready.message} It goes on by itself then. {held_outputs.DISCARD}")
