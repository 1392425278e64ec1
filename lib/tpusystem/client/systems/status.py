"""Reads what a TPUSystem is doing from its status."""

from tpusystem.api.common import Condition
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State
from tpusystem.api.system_status import Phase
from tpusystem.client.errors import Conflict
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource
from tpusystem.model.topology import Topology

UNSEEN = "The operator has not seen it yet. If that lasts, run `kubectl tpu doctor`."
UNSEEN_SECONDS = 5
"""A wait shows `UNSEEN` only after this long. A healthy operator answers sooner."""

_WITHOUT_WORKERS = (Phase.RELEASED, Phase.SHUTTING_DOWN, Phase.SHUTDOWN, Phase.FAILED)


def is_current(system: TPUSystem) -> bool:
    return system.status.observed_generation == system.metadata.generation


def is_live(system: TPUSystem) -> bool:
    return system.status.holds("Initialized") and system.status.phase not in _WITHOUT_WORKERS


def observed_topology(system: TPUSystem) -> Topology:
    if system.status.topology is None:
        raise Conflict(
            f"TPUSystem {system.metadata.name} has no verified topology at present. {situation(system)}"
        )
    return Topology.from_status(system.status.to_resource())


def main_condition(system: TPUSystem) -> Condition | None:
    """The condition that best explains the system's state. None until the operator has seen its spec."""
    kind = next((kind for kind in ("Stalled", "UpdatePending") if system.status.holds(kind)), "Ready")
    return system.status.condition(kind) if is_current(system) else None


def situation(system: TPUSystem) -> str:
    """What the system is doing or waiting for, as a sentence."""
    status, condition = system.status, main_condition(system)
    if not (status.phase and condition):
        return UNSEEN
    return f"{status.phase.value}: {condition.message or condition.reason}"


def advice_if_shut_down(system: Resource) -> str | None:
    """Advice for a waiting run. An idle system needs none, because a run wakes it."""
    name = system["metadata"]["name"]
    if system["spec"].get("state") != State.SHUTDOWN:
        return None
    return f"No run starts on {name} until `kubectl tpu init {name}` brings it back from its shutdown."


def advice_if_failed(system: Resource) -> str | None:
    parsed = parse(TPUSystem, system)
    if not (parsed.status.phase is Phase.FAILED and is_current(parsed)):
        return None
    return f"No run starts on {parsed.metadata.name} while it is {situation(parsed)}"


def require_workers(system: TPUSystem) -> None:
    name, status = system.metadata.name, system.status
    if status.phase in _WITHOUT_WORKERS and is_current(system):
        raise Conflict(
            f"TPUSystem {name} has no workers; `kubectl tpu init {name}` starts them. {situation(system)}"
        )
