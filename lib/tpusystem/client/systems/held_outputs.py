"""Keeps a command from destroying outputs that are only on a system's pods."""

from collections.abc import Mapping
from typing import Any

from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.outputs import SystemOutputs
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import AfterChecks, SystemSpec
from tpusystem.api.validation import check_system
from tpusystem.client.errors import OutputsHeld
from tpusystem.client.kube.run_listing import runs_on
from tpusystem.client.kube.server import Resource, Server
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec

DISCARD = "To let them go, add --discard."


def held_by(server: Server, system: TPUSystem) -> SystemOutputs | None:
    """By the runs' own status, which is written before the system's."""
    if not system.status.pods or system.spec.discard_outputs:
        return None
    runs = runs_on(server, system.metadata.namespace, system.metadata.name)
    held = {run["metadata"]["name"]: one for run in runs if (one := run.get("status", {}).get("heldOutputs"))}
    return SystemOutputs(runs=tuple(held), bytes=sum(one["bytes"] for one in held.values())) if held else None


def refuse_to_destroy(server: Server, system: TPUSystem, what_was_not_done: str) -> None:
    if held := held_by(server, system):
        raise OutputsHeld(f"{what_was_not_done}. {held.describe(system.metadata.name)} {DISCARD}")


def guard(generation: int, discard: bool) -> dict[str, str]:
    """The annotation by which the operator makes an edit wait for what a run has yet to write."""
    return {labels.KEEP_OUTPUTS: "none" if discard else str(generation)}


def guard_of_an_edit(system: TPUSystem, discard: bool) -> Resource:
    """As a step of the edit's JSON Patch."""
    annotations = guard(system.metadata.generation + 1, discard)
    if not system.metadata.annotations:
        return {"op": "add", "path": "/metadata/annotations", "value": annotations}
    path = f"/metadata/annotations/{labels.KEEP_OUTPUTS.replace('/', '~1')}"
    return {"op": "add", "path": path, "value": annotations[labels.KEEP_OUTPUTS]}


def takes_the_pods(system: TPUSystem, spec: SystemSpec, new_labels: Mapping[str, str]) -> bool:
    """Whether the pods would go if the system were given this spec and these labels."""
    old_queue = system.metadata.labels.get(KUEUE_LABEL)
    is_moved = new_labels.get(KUEUE_LABEL, old_queue) != old_queue
    return is_moved or spec.after_checks is AfterChecks.RELEASE or _of_pods(spec) != _of_pods(system.spec)


def _of_pods(spec: SystemSpec) -> tuple[Any, ...] | None:
    try:
        return check_system(spec), spec.slices, spec.platform, spec.image, spec.python, spec.template or None
    except InvalidSpec:
        return None
