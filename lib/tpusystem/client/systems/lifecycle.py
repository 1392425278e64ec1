"""Creates, initializes, shuts down and deletes TPUSystems."""

import secrets
import warnings
from collections.abc import Container, Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import Any

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State, SystemSpec
from tpusystem.client.errors import ClusterWarning, Conflict, NotFound
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.ownership import owned_by
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.run_listing import is_finished, is_running, runs_on
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems import held_outputs
from tpusystem.client.systems.specs import system_changes, system_spec
from tpusystem.client.systems.status import is_live, situation
from tpusystem.client.systems.template_changes import dropped
from tpusystem.client.systems.waiting import Progress, is_ready, is_shut_down, wait_for
from tpusystem.model.errors import listed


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
        if discard:
            changes.append(held_outputs.consent_as_patch(system, labels or {}))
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
        has_cancelled = False
        while True:
            system = parse(TPUSystem, self.get(name))
            # What a cancelled run saves as it stops only delays the shutdown, however quickly it stops.
            if not (discard or has_cancelled):
                held_outputs.refuse_to_destroy(self._server, system, f"TPUSystem {name} was not shut down")
            if (run := system.status.active_run) and self._is_unfinished(run.name):
                if not force:
                    raise Conflict(
                        f"TPUSystem {name} is running {run.name}. "
                        "Wait for that to end, or shut down with --force, which cancels it."
                    )
                # A shutdown alone would only put the run back in the queue.
                self._cancel(run.name)
                has_cancelled = True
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
        return wait_for(self._server, start, "to be ready", is_ready, situation, timeout, progress)

    def wait_until_shut_down(
        self, start: Resource, timeout: float | None, progress: Progress | None
    ) -> Resource:
        return wait_for(self._server, start, "to shut down", is_shut_down, situation, timeout, progress)

    def wait_until_stalled(self, name: str) -> Resource:
        return wait_for(
            self._server,
            self.get(name),
            "",
            lambda system: system.status.holds("Stalled"),
            situation,
            None,
            None,
        )

    def _shut_down_if_unchanged(self, system: TPUSystem, discard: bool) -> Resource | None:
        """Returns None if the system has changed since it was read, so a run that just started is safe."""
        name, version = system.metadata.name, system.metadata.resource_version
        metadata: Resource = {"resourceVersion": version}
        if discard:
            changes_spec = system.spec.state is not State.SHUTDOWN
            metadata["annotations"] = held_outputs.consent(system, changes_spec, {})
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


def _after(spec: SystemSpec, changes: list[Resource]) -> SystemSpec:
    fields = spec.to_resource() | {
        change["path"].removeprefix("/spec/"): change.get("value") for change in changes
    }
    return SystemSpec.model_validate({key: value for key, value in fields.items() if value is not None})
