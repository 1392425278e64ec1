"""Turns the raw objects at the operator's edge into the facts that decisions read."""

import re
import sys
from dataclasses import replace

from pydantic import TypeAdapter

from tpusystem.api.common import unix_time
from tpusystem.model import labels
from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, STACK_LIMIT, Reason, Report
from tpusystem_operator.decisions.failures.findings import BY_KUEUE, NODE_SHUTDOWN
from tpusystem_operator.decisions.pods.arrival import IMAGE_PULL_FAILED
from tpusystem_operator.facts import Node, Pod, Remark, Taint
from tpusystem_operator.kube.client import Json
from tpusystem_operator.manifests import bundle
from tpusystem_operator.manifests import pods as manifests

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_STARTING = ("ContainerCreating", "PodInitializing")
_NO_SUCH_PROGRAM = re.compile(
    r"exec.*(executable file not found|no such file)|executable file.*not found", re.I
)
_NODE_SHUTDOWN = re.compile(r"node (is )?shut(ting )?down", re.I)

_REPORT = TypeAdapter(Report)
_BOOT = re.compile("[0-9a-z]{1,16}")
_MOST_ITEMS = 64
_LARGEST_NUMBER = 2**31


def node(raw: Json) -> Node:
    status, spec = raw.get("status", {}), raw.get("spec", {})
    ready = _conditions(status).get("Ready", {})
    return Node(
        name=raw["metadata"]["name"],
        # The nodes of a pool repeat each other's labels.
        labels={
            sys.intern(key): sys.intern(value) for key, value in raw["metadata"].get("labels", {}).items()
        },
        chips=int(status.get("allocatable", {}).get(labels.TPU_RESOURCE, "0").replace("k", "000")),
        taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())),
        ready=ready.get("status") == "True",
        cordoned=spec.get("unschedulable", False),
        shutting_down=bool(_NODE_SHUTDOWN.search(ready.get("message", ""))),
    )


def pod(raw: Json) -> Pod:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    own_labels, conditions = metadata["labels"], _conditions(status)
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    scheduled = conditions.get("PodScheduled", {})
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    worker: Json = next((entry for entry in containers if entry["name"] == labels.WORKER_CONTAINER), {})
    last_exit = worker.get("state", {}).get("terminated") or worker.get("lastState", {}).get("terminated")
    group = own_labels.get(manifests.GROUP_LABEL)
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        slice_id=_number(own_labels.get(labels.SLICE, "")),
        worker_id=_number(own_labels.get(labels.WORKER, "")),
        node=spec.get("nodeName"),
        address=status.get("podIP"),
        gated=manifests.GATE in gates,
        other_gates=tuple(gate for gate in gates if gate != manifests.GATE),
        pinned_to=spec.get("nodeSelector", {}).get(labels.NODE_POOL),
        keeps_off=frozenset(metadata.get("annotations", {}).get(manifests.KEEPS_OFF, "").split()),
        unschedulable=scheduled.get("message") if scheduled.get("reason") == "Unschedulable" else None,
        trouble=_missing_python(worker, last_exit) or next(filter(None, map(_trouble, containers)), None),
        exited=last_exit is not None and "running" not in worker.get("state", {}),
        last_exit=Remark(last_exit.get("reason", "")) if last_exit else None,
        disruption=_disruption(status, conditions),
        deletion_deadline=unix_time(metadata.get("deletionTimestamp")),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        group=group,
        has_finalizers=bool(metadata.get("finalizers")),
        admitted_with=_admitted_with(spec) if group else {},
    )


def takes_chips(raw: Json) -> bool:
    containers = [*raw["spec"]["containers"], *raw["spec"].get("initContainers", ())]
    limits = (container.get("resources", {}).get("limits", {}) for container in containers)
    return any(limit.get(labels.TPU_RESOURCE, "0") != "0" for limit in limits)


def report(line: bytes) -> Report:
    """Raises `ValueError`. A system's own programs could have written this, so all of it is bounded."""
    heard = _REPORT.validate_json(line)
    host, fault, attempt = heard.host, heard.fault, heard.attempt
    numbers = [heard.epoch, heard.check_round, heard.checked_round]
    if host:
        numbers += [host.process_index, *(number for place in host.coordinates for number in place)]
    words = [
        *heard.rates,
        heard.stack_request,
        host.device_kind if host else "",
        attempt.uid if attempt else "",
    ]
    if fault:
        words += [fault.signal or "", fault.check or ""]
        fault = replace(fault, message=fault.message[:MESSAGE_LIMIT], output=fault.output[-OUTPUT_LIMIT:])
    if not _BOOT.fullmatch(heard.boot) or any(len(word) > 253 for word in words):
        raise ValueError("a name in the report is malformed or too long")
    if len(numbers) > 4 * _MOST_ITEMS or len(words) > _MOST_ITEMS or max(map(abs, numbers)) > _LARGEST_NUMBER:
        raise ValueError("the report has too many items, or a number that is too large")
    if attempt and attempt.warning:
        attempt = replace(attempt, warning=attempt.warning[:MESSAGE_LIMIT])
    return replace(heard, fault=fault, attempt=attempt, stack=heard.stack[:STACK_LIMIT])


def _conditions(status: Json) -> dict[str, Json]:
    return {condition["type"]: condition for condition in status.get("conditions", ())}


def _number(label: str) -> int:
    return int(label) if label.isdecimal() else -1


def _admitted_with(spec: Json) -> Json:
    selector = dict(spec.get("nodeSelector", {}))
    if manifests.GATE not in (gate["name"] for gate in spec.get("schedulingGates", ())):
        # By now the pool in the selector may be our own pin, which says nothing of where else it could go.
        selector.pop(labels.NODE_POOL, None)
    return {"nodeSelector": selector, "tolerations": spec.get("tolerations", [])}


def _missing_python(worker: Json, last_exit: Json | None) -> Remark | None:
    if last_exit and last_exit.get("exitCode") == bundle.PYTHON_TOO_OLD:
        return Remark(Reason.PYTHON_MISSING.value, last_exit.get("message", "").strip())
    failed_start = last_exit if last_exit and last_exit.get("exitCode") in (127, 128) else {}
    for state in (worker.get("state", {}).get("waiting", {}), failed_start):
        if _NO_SUCH_PROGRAM.search(state.get("message", "")):
            return Remark(Reason.PYTHON_MISSING.value, state["message"])
    return None


def _trouble(container: Json) -> Remark | None:
    waiting = container.get("state", {}).get("waiting", {})
    reason = waiting.get("reason", _STARTING[0])
    if reason in _STARTING:
        return None
    last_words = container.get("lastState", {}).get("terminated", {}).get("message", "")
    message = (
        f"{reason} in its container {container['name']}: {waiting.get('message', '')} {last_words}".strip()
    )
    return Remark(IMAGE_PULL_FAILED if reason in _PULL_FAILURES else "ContainerNotStarting", message)


def _disruption(status: Json, conditions: dict[str, Json]) -> Remark | None:
    by_kueue, target = conditions.get(BY_KUEUE, {}), conditions.get("DisruptionTarget", {})
    if by_kueue.get("status") == "True":
        return Remark(BY_KUEUE, by_kueue.get("message", ""))
    said = target if target.get("status") == "True" else status if status.get("phase") == "Failed" else {}
    if not said.get("reason"):
        return None
    message = said.get("message", "")
    return Remark(NODE_SHUTDOWN if _NODE_SHUTDOWN.search(message) else said["reason"], message)
