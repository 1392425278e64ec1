"""Keeps a command from destroying outputs that are only on a system's pods."""

from collections.abc import Mapping
from typing import Any

from tpusystem.api.admission import KUEUE_LABEL
from tpusystem.api.outputs import SystemOutputs, edit_id, why_a_fetch_is_not_enough
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import AfterChecks, SystemSpec
from tpusystem.api.validation import check_system
from tpusystem.client.errors import OutputsHeld
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.run_listing import is_finished, runs_on
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import watch
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec

DISCARD = "To let them go, add --discard."


def describe(server: Server, system: TPUSystem) -> str | None:
    """Says what the pods hold, if anything. It reads the runs, whose status is written first."""
    if not system.status.pods or system.spec.discard_outputs:
        return None
    runs = runs_on(server, system.metadata.namespace, system.metadata.name)
    if not (runs := [run for run in runs if run.get("status", {}).get("heldOutputs")]):
        return None
    held = SystemOutputs(
        runs=tuple(run["metadata"]["name"] for run in runs),
        bytes=sum(run["status"]["heldOutputs"]["bytes"] for run in runs),
    )
    text = held.describe(
        system.metadata.name, [one for run in runs for one in run["spec"].get("download", ())]
    )
    needed = [run["metadata"]["name"] for run in runs if not (is_finished(run) or "storage" in run["status"])]
    return f"{text} {why_a_fetch_is_not_enough(needed)}" if needed else text


def refuse_to_destroy(server: Server, system: TPUSystem, what_was_not_done: str) -> None:
    if held := describe(server, system):
        raise OutputsHeld(f"{what_was_not_done}. {held} {DISCARD}")


def wait_until_released(server: Server, run: Resource, timeout: float) -> bool:
    """Returns whether the pods have stopped holding the run's outputs in time."""
    return any("heldOutputs" not in state["status"] for state in watch(server, RUNS, run, timeout))


def consent(system: TPUSystem, changes_spec: bool, new_labels: Mapping[str, str]) -> dict[str, str]:
    """Returns the annotation that lets the edit which it is sent with, and no later one, destroy outputs."""
    old = system.metadata
    edited = {"generation": old.generation + changes_spec, "labels": {**old.labels, **new_labels}}
    return {labels.DISCARDING_EDIT: edit_id(old.model_copy(update=edited))}


def consent_as_patch(system: TPUSystem, new_labels: Mapping[str, str]) -> Resource:
    """Returns `consent` as a step of a JSON Patch that changes the spec."""
    annotations = consent(system, True, new_labels)
    if not system.metadata.annotations:
        return {"op": "add", "path": "/metadata/annotations", "value": annotations}
    path = f"/metadata/annotations/{labels.DISCARDING_EDIT.replace('/', '~1')}"
    return {"op": "add", "path": path, "value": annotations[labels.DISCARDING_EDIT]}


def takes_the_pods(system: TPUSystem, spec: SystemSpec, new_labels: Mapping[str, str]) -> bool:
    """Whether this spec and these labels would make the operator delete the pods."""
    old_queue = system.metadata.labels.get(KUEUE_LABEL)
    is_moved = new_labels.get(KUEUE_LABEL, old_queue) != old_queue
    return is_moved or spec.after_checks is AfterChecks.RELEASE or _of_pods(spec) != _of_pods(system.spec)


def _of_pods(spec: SystemSpec) -> tuple[Any, ...] | None:
    try:
        size = check_system(spec), spec.slices
    except InvalidSpec:
        return None
    return size, spec.platform, spec.image, spec.python, spec.template or None, spec.local_checkpoints
