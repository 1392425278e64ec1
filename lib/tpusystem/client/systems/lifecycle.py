"""Asks things of TPUSystems, and waits for the operator's answer."""

import math
import secrets
import warnings
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from tpusystem.api.common import Condition, StackGroup
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State, SystemSpec
from tpusystem.api.system_status import Phase
from tpusystem.client.errors import ClusterWarning, Conflict, NotFound, OutputsHeld, SystemFailed, WaitTimeout
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.ownership import owned_by
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.run_listing import is_finished, is_running, runs_on
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.systems import held_outputs
from tpusystem.client.systems.specs import system_changes, system_spec
from tpusystem.client.systems.template_changes import dropped
from tpusystem.model import labels
from tpusystem.model.errors import listed
from tpusystem.model.topology import Topology

Progress = Callable[[str], None]
"""Is told what is being waited for, each time that changes."""

UNSEEN = "The operator has not seen it yet. If that lasts, run `kubectl tpu doctor`."
UNSEEN_SECONDS = 5
"""How long a wait keeps quiet about that. A healthy operator answers sooner."""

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


def telling_condition(system: TPUSystem) -> Condition | None:
    """The one that says most of what the system is doing. None until the operator has seen its spec."""
    kind = next((kind for kind in ("Stalled", "UpdatePending") if system.status.holds(kind)), "Ready")
    return system.status.condition(kind) if is_current(system) else None


def situation(system: TPUSystem) -> str:
    """What the system is doing or waiting for, as a sentence."""
    status, condition = system.status, telling_condition(system)
    if not (status.phase and condition):
        return UNSEEN
    return f"{status.phase.value}: {condition.message or condition.reason}"


def advice_if_shut_down(system: Resource) -> str | None:
    """For a run that waits. A system that only idles needs none, because a run wakes it."""
    name = system["metadata"]["name"]
    if system["spec"].get("state") != State.SHUTDOWN:
        return None
    return f"No run starts on {name} until `kubectl tpu init {name}` brings it back from its shutdown."


class Systems:
    """The `request_*` methods return the resource as they left it, which the waits start from."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace

    def find(self, name: str) -> Resource | None:
        return self._server.find(SYSTEMS.path(self._namespace, name))

    def get(self, name: str) -> Resource:
        if resource := self.find(name):
            return resource
        raise self.missing(name)

    def all(self) -> list[Resource]:
        return list(self._server.items(SYSTEMS.path(self._namespace)))

    def missing(self, name: str, noun: str = "TPUSystem") -> NotFound:
        others = [resource["metadata"]["name"] for resource in self.all()]
        advice = (
            f"Its systems: {listed(others)}."
            if others
            else "Create a system with `kubectl tpu init`, or choose another namespace with -n."
        )
        return NotFound(f"There is no {noun} {name} in the namespace {self._namespace}. {advice}")

    def create(
        self,
        name: str,
        spec: Resource,
        labels: Mapping[str, str] | None = None,
        owner: Resource | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> Resource:
        metadata = {
            "name": name,
            "labels": labels and dict(labels),
            "annotations": annotations and dict(annotations),
            "ownerReferences": owner and owned_by(owner),
        }
        resource = {
            "apiVersion": SYSTEMS.api_version,
            "kind": SYSTEMS.name,
            "metadata": metadata,
            "spec": spec,
        }
        return self._server.create(SYSTEMS.path(self._namespace), resource)

    def delete(self, name: str) -> None:
        self._server.delete(SYSTEMS.path(self._namespace, name))

    def request_initialize(
        self,
        name: str,
        fields: Mapping[str, Any],
        labels: Mapping[str, str] | None = None,
        discard: bool = False,
    ) -> Resource:
        existing = self.find(name)
        if existing is None:
            if fields.get("accelerator") is None:
                raise NotFound(
                    f"There is no TPUSystem {name} in the namespace {self._namespace}. "
                    "To create it, give an accelerator and a topology, such as v5e and 4x4."
                )
            return self.create(name, system_spec(fields), labels)
        system = parse(TPUSystem, existing)
        desired = {"state": State.INITIALIZED, "initialize_token": secrets.token_hex(8)}
        changes = system_changes(system.spec, {**fields, **desired})
        if not (discard or fields.get("discard_outputs")) and held_outputs.takes_the_pods(
            system, _after(system.spec, changes), labels or {}
        ):
            held_outputs.refuse_to_destroy(
                self._server, system, f"TPUSystem {name} was not changed: its pods would go"
            )
        changes.append(held_outputs.guard_of_an_edit(system, discard))
        if labels:
            merged = {**system.metadata.labels, **labels}
            changes.append({"op": "add", "path": "/metadata/labels", "value": merged})
        if fields.get("template") is not None and (lost := dropped(system.spec.template, fields["template"])):
            message = f"The new template replaces the old one whole, and so drops {listed(lost, limit=20)}."
            warnings.warn(message, ClusterWarning, stacklevel=3)
        if is_live(system):
            message = (
                f"TPUSystem {name} is already initialized. Initializing it again clears its device memory."
            )
            warnings.warn(message, ClusterWarning, stacklevel=3)
        return self._server.patch(SYSTEMS.path(self._namespace, name), changes)

    def request_shutdown(self, name: str, force: bool, discard: bool = False) -> Resource:
        while True:
            system = parse(TPUSystem, self.get(name))
            if not discard:
                held_outputs.refuse_to_destroy(self._server, system, f"TPUSystem {name} was not shut down")
            if (run := system.status.active_run) and self._is_unfinished(run.name):
                if not force:
                    raise Conflict(
                        f"TPUSystem {name} is running {run.name}. "
                        "Wait for that to end, or shut down with --force, which cancels it."
                    )
                # A shutdown alone would only put the run back in the queue.
                self._cancel(run.name)
            if stopping := self._shut_down_if_unchanged(system, discard):
                return stopping

    def request_shutdown_if_unused(self, name: str, own_runs: Container[str]) -> Resource | None:
        """Cancels the runs with these UIDs. If any other is running or queued, warns and returns None."""
        while True:
            system = parse(TPUSystem, self.get(name))
            others = []
            for run in filterfalse(is_finished, runs_on(self._server, self._namespace, name)):
                cancelled = run["spec"].get("cancel")
                if run["metadata"]["uid"] in own_runs:
                    if not cancelled:
                        self._cancel(run["metadata"]["name"])
                elif is_running(run) or not (cancelled or "systemSelector" in run["spec"]):
                    others.append(run["metadata"]["name"])
            if others:
                message = (
                    f"TPUSystem {name} was not shut down, because it has runs that this block did not start: "
                    f"{listed(others)}. When they have ended: kubectl tpu shutdown {name}"
                )
                warnings.warn(message, ClusterWarning, stacklevel=4)
                return None
            if stopping := self._shut_down_if_unchanged(system, discard=False):
                if held := held_outputs.describe(self._server, system):
                    message = f"TPUSystem {name} will shut down later. {held}"
                    warnings.warn(message, ClusterWarning, stacklevel=4)
                return None if held else stopping

    def wait_until_ready(self, start: Resource, timeout: float | None, progress: Progress | None) -> Resource:
        def ready(system: TPUSystem) -> bool:
            status = system.status
            if status.holds("Stalled"):
                raise SystemFailed(
                    f"TPUSystem {system.metadata.name} cannot become ready. {situation(system)}"
                )
            _raise_if_held_up(system)
            if not status.holds("Ready") or status.holds("UpdatePending"):
                return False
            acted_on = status.initialize_token == system.spec.initialize_token
            if status.phase is Phase.SHUTDOWN and (acted_on or system.spec.state is State.SHUTDOWN):
                raise Conflict(f"TPUSystem {system.metadata.name} did not stay up. {situation(system)}")
            return acted_on and status.phase in (Phase.READY, Phase.RELEASED)

        return self._wait(start, "to be ready", ready, situation, timeout, progress)

    def wait_until_shut_down(
        self, start: Resource, timeout: float | None, progress: Progress | None
    ) -> Resource:
        def down(system: TPUSystem) -> bool:
            if system.spec.state is not State.SHUTDOWN:
                raise Conflict(f"TPUSystem {system.metadata.name} was initialized again while it shut down.")
            _raise_if_held_up(system)
            return system.status.phase is Phase.SHUTDOWN

        return self._wait(start, "to shut down", down, situation, timeout, progress)

    def wait_until_stalled(self, name: str) -> Resource:
        return self._wait(
            self.get(name), "", lambda system: system.status.holds("Stalled"), situation, None, None
        )

    def check(self, name: str, timeout: float | None, progress: Progress | None) -> Resource:
        """Raises `SystemFailed` with the blame if the checks, or anything before them, fail."""
        start = self._ask(name, labels.CHECK_REQUEST)
        earlier_failure = parse(TPUSystem, start).status.last_failure

        def answered(system: TPUSystem) -> bool:
            failure = system.status.last_failure
            if failure and failure != earlier_failure:
                raise SystemFailed(f"TPUSystem {name} failed ({failure.reason}). {failure.message}")
            # Someone else's later request replaces ours, and its answer serves as well.
            return _answers(system, labels.CHECK_REQUEST, system.status.check_request)

        def waiting(system: TPUSystem) -> str:
            if run := system.status.active_run:
                return f"The checks wait for the run {run.name} to end."
            return "The workers are checking their devices." if is_live(system) else situation(system)

        return self._wait(start, "to be checked", answered, waiting, timeout, progress)

    def stacks(self, name: str, timeout: float | None) -> tuple[StackGroup, ...]:
        def answered(system: TPUSystem) -> bool:
            stacks = system.status.stacks
            return _answers(system, labels.STACKS_REQUEST, stacks.request if stacks else None)

        start = self._ask(name, labels.STACKS_REQUEST)
        end = self._wait(start, "to send its stacks", answered, situation, timeout, None)
        return tuple(map(StackGroup.model_validate, end["status"]["stacks"].get("groups", ())))

    def _shut_down_if_unchanged(self, system: TPUSystem, discard: bool) -> Resource | None:
        """The start of a run changes the system, so none that started since it was read is interrupted."""
        name, version = system.metadata.name, system.metadata.resource_version
        generation = system.metadata.generation + (system.spec.state is not State.SHUTDOWN)
        metadata = {"resourceVersion": version, "annotations": held_outputs.guard(generation, discard)}
        change = {"metadata": metadata, "spec": {"state": State.SHUTDOWN}}
        try:
            stopping = self._server.patch(SYSTEMS.path(self._namespace, name), change)
        except Conflict:
            return None
        if not system.status.verified_epoch:
            warnings.warn(f"TPUSystem {name} was never initialized.", ClusterWarning, stacklevel=4)
        return stopping

    def _cancel(self, run: str) -> None:
        with suppress(NotFound):
            self._server.patch(RUNS.path(self._namespace, run), {"spec": {"cancel": True}})

    def _is_unfinished(self, run: str) -> bool:
        """A system still names its run for a moment after a script has seen that run end."""
        resource = self._server.find(RUNS.path(self._namespace, run))
        return resource is not None and not is_finished(resource)

    def _ask(self, name: str, annotation: str) -> Resource:
        require_workers(parse(TPUSystem, self.get(name)))
        request = {"metadata": {"annotations": {annotation: secrets.token_hex(8)}}}
        return self._server.patch(SYSTEMS.path(self._namespace, name), request)

    def _wait(
        self,
        start: Resource,
        goal: str,
        reached: Callable[[TPUSystem], bool],
        explain: Callable[[TPUSystem], str],
        timeout: float | None,
        progress: Progress | None,
    ) -> Resource:
        latest, said, told = start, UNSEEN, None
        limit = math.inf if timeout is None else max(timeout, 0)
        # A watch yields only changes, so the quiet seconds are a watch of their own.
        for quiet, seconds in ((True, min(limit, UNSEEN_SECONDS)), (False, limit - UNSEEN_SECONDS)):
            for resource in watch(self._server, SYSTEMS, latest, seconds) if seconds >= 0 else ():
                latest, system = resource, parse(TPUSystem, resource)
                if is_current(system) and reached(system):
                    return resource
                said = explain(system)
                # After the operator's first answer, an edit is unseen only for an instant.
                if progress and said != told and (said != UNSEEN or not (quiet or told)):
                    progress(told := said)
        raise WaitTimeout(f"Waited {timeout:g} s for TPUSystem {start['metadata']['name']} {goal}. {said}")


def _after(spec: SystemSpec, changes: list[Resource]) -> SystemSpec:
    fields = spec.to_resource() | {
        change["path"].removeprefix("/spec/"): change.get("value") for change in changes
    }
    return SystemSpec.model_validate({key: value for key, value in fields.items() if value is not None})


def _raise_if_held_up(system: TPUSystem) -> None:
    ready, metadata = system.status.condition("Ready"), system.metadata
    is_guarded = metadata.annotations.get(labels.KEEP_OUTPUTS) == str(metadata.generation)
    if is_guarded and ready and ready.reason == "OutputsHeld":
        raise OutputsHeld(f"{ready.message} It goes on by itself then. {held_outputs.DISCARD}")


def _answers(system: TPUSystem, annotation: str, answered: str | None) -> bool:
    if answered is not None and answered == system.metadata.annotations.get(annotation):
        return True
    require_workers(system)
    return False


def require_workers(system: TPUSystem) -> None:
    name, status = system.metadata.name, system.status
    if status.phase in _WITHOUT_WORKERS and is_current(system):
        raise Conflict(
            f"TPUSystem {name} has no workers; `kubectl tpu init {name}` starts them. {situation(system)}"
        )
