"""The parts of a pod template that are ours, and so are refused in a user's."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from pydantic import Field, ValidationError

from tpusystem.api.common import Model, rules
from tpusystem.api.problems import describe
from tpusystem.model import cubes, labels
from tpusystem.model.commands import AGENT_VARIABLE_PATTERN
from tpusystem.model.errors import InvalidSpec, quoted
from tpusystem.model.wire import HOME

RESERVED_VOLUME_PREFIX = "tpusystem-"
MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_NODE_RULES = 256

_POD_FIELDS = {
    "nodeName": "Choose nodes with spec.nodePools or a nodeSelector.",
    "restartPolicy": "Remove it; a TPURun has maxRestarts.",
    "activeDeadlineSeconds": "Use spec.idleShutdownSeconds, or timeoutSeconds in a TPURun.",
}
_WORKER_FIELDS = {
    "image": "Use spec.image.",
    "command": "Put the command in a TPURun.",
    "args": "Put the command in a TPURun.",
    "restartPolicy": "Remove it; a TPURun has maxRestarts.",
}
_SELECTORS = {
    labels.ACCELERATOR: "Use spec.accelerator.",
    labels.TOPOLOGY: "Use spec.topology.",
    cubes.SLICE: "The operator forms the Slice, if the chart has dynamicSlicing.enabled.",
}
_OUR_KEYS = ("tpusystem.dev/", "kueue.x-k8s.io/pod-group-", "kueue.x-k8s.io/queue-name")
_WORKER = f"spec.containers[{labels.WORKER_CONTAINER}]"


def _refusal(path: str, advice: str) -> str:
    return f"spec.template.{path} is set by tpusystem. {advice}"


def _open_object(properties: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "properties": properties, **more}


def _refused(fields: dict[str, str], note: str = "Refused") -> dict[str, Any]:
    words = {"type": "array", "items": {"type": "string"}}
    kinds: dict[str, Any] = {"activeDeadlineSeconds": {"type": "integer"}, "command": words, "args": words}
    return {
        name: {**kinds.get(name, {"type": "string"}), "description": f"{note}. {advice}"}
        for name, advice in fields.items()
    }


_CONTAINER_SCHEMA = _open_object(
    {
        "name": {"type": "string", "maxLength": 63, "description": "`worker`, or a sidecar's name."},
        **_refused(_WORKER_FIELDS, "Refused for `worker`"),
    },
    required=["name"],
    **rules(
        *(
            {
                "rule": f"self.name != '{labels.WORKER_CONTAINER}' || !has(self.{name})",
                "message": _refusal(f"{_WORKER}.{name}", advice),
            }
            for name, advice in _WORKER_FIELDS.items()
        )
    ),
)

TEMPLATE_SCHEMA = _open_object(
    {
        "spec": _open_object(
            {
                "containers": {
                    "type": "array",
                    "maxItems": 64,
                    "items": _CONTAINER_SCHEMA,
                    "description": "Additions to our container, `worker`, and any sidecars.",
                },
                **_refused(_POD_FIELDS),
            },
            description="Any field of a PodSpec, but for the few that are ours.",
            **rules(
                *(
                    {"rule": f"!has(self.{name})", "message": _refusal(f"spec.{name}", advice)}
                    for name, advice in _POD_FIELDS.items()
                )
            ),
        )
    }
)


# The models below cover only what the operator reads or merges. The API server judges the rest.
class _Named(Model):
    name: str


class _TemplateMount(_Named):
    mount_path: str


class _TemplateResources(Model):
    limits: dict[str, Any] = {}
    requests: dict[str, Any] = {}


class _TemplateContainer(_Named):
    image: str | None = None
    env: list[_Named] = []
    volume_mounts: list[_TemplateMount] = []
    resources: _TemplateResources = _TemplateResources()
    security_context: dict[str, Any] = {}


class _NodeRequirement(Model):
    key: str
    operator: str
    values: list[str] = []


class _Term(Model):
    match_expressions: list[_NodeRequirement] = []
    match_fields: list[_NodeRequirement] = []


class _Required(Model):
    node_selector_terms: list[_Term]


class _NodeAffinity(Model):
    required_during_scheduling_ignored_during_execution: _Required | None = None


class _Affinity(Model):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _TemplateToleration(Model):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _TemplatePodSpec(Model):
    containers: list[_TemplateContainer] = []
    init_containers: list[_TemplateContainer] = []
    volumes: list[_Named] = []
    scheduling_gates: list[_Named] = []
    node_selector: dict[str, str] = {}
    tolerations: list[_TemplateToleration] = []
    affinity: _Affinity = _Affinity()
    security_context: dict[str, Any] = {}


class _TemplateMetadata(Model):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(Model):
    metadata: _TemplateMetadata = Field(default_factory=_TemplateMetadata)
    spec: _TemplatePodSpec = Field(default_factory=_TemplatePodSpec)


def without_nulls(value: Any) -> Any:
    """YAML reads a key with nothing after it as null, which Kubernetes takes for absent."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def is_too_deep(template: dict[str, Any]) -> bool:
    """It uses no recursion, so no template can overflow the stack."""
    level: list[Any] = [template]
    for _ in range(MAX_DEPTH):
        inner = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        # YAML's anchors let a short file name one object many times over.
        level = list({id(item): item for item in inner if isinstance(item, dict | list)}.values())
    return bool(level)


def check_template(template: dict[str, Any]) -> None:
    if is_too_deep(template):
        raise InvalidSpec(f"spec.template is nested over {MAX_DEPTH} levels deep, which no pod is.")
    if len(json.dumps(template, default=str)) > MAX_BYTES:
        raise InvalidSpec(f"spec.template is over {MAX_BYTES >> 10} KiB. Move its data into a ConfigMap.")
    template = without_nulls(template)
    try:
        parsed = _Template.model_validate(template, by_name=False)
    except ValidationError as error:
        raise InvalidSpec(describe(error, under="spec.template")) from None
    problems = [*_misplaced(template), *_owned(template.get("spec", {}), parsed), *_unworkable(parsed.spec)]
    if problems:
        raise InvalidSpec(" ".join(problems[:10]))


def mount_of_runs_folder(folder: str, template: dict[str, Any]) -> dict[str, Any]:
    """Returns the worker's innermost mount that holds the folder. Call `check_template` first."""
    pod, path = template.get("spec", {}), PurePosixPath(folder)
    workers = (one for one in pod.get("containers", ()) if one["name"] == labels.WORKER_CONTAINER)
    mounts = [mount for worker in workers for mount in worker.get("volumeMounts", ())]
    holding = [mount for mount in mounts if path.is_relative_to(mount["mountPath"])]
    if not holding or ".." in path.parts or not path.is_absolute() or "\0" in folder:
        raise InvalidSpec(
            f"spec.runsFolder, {quoted(folder)}, is on no volume, so it would go with the pods. "
            f"In spec.template, mount a volume at or above it in the container {labels.WORKER_CONTAINER}."
        )
    mount: dict[str, Any] = max(holding, key=lambda one: len(one["mountPath"]))
    volume: dict[str, Any] = next((one for one in pod.get("volumes", ()) if one["name"] == mount["name"]), {})
    if mount.get("readOnly") or "emptyDir" in volume or "ephemeral" in volume:
        flaw = "is mounted read-only" if mount.get("readOnly") else "goes with its pod"
        raise InvalidSpec(
            f"spec.runsFolder is on the volume {quoted(mount['name'])}, which {flaw}. Use another."
        )
    return mount


def _unworkable(pod: _TemplatePodSpec) -> Iterator[str]:
    sidecars = [container for container in pod.containers if container.name != labels.WORKER_CONTAINER]
    for container in [*sidecars, *pod.init_containers]:
        if not container.image:
            yield (
                f"The container {quoted(container.name)} in spec.template has no image. Give it one or, to "
                f"add to the container that runs JAX, name it {labels.WORKER_CONTAINER} under containers."
            )
    required = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    terms = required.node_selector_terms if required else []
    count = len(pod.node_selector) + len(pod.tolerations)
    count += sum(max(len(term.match_expressions) + len(term.match_fields), 1) for term in terms)
    if count > MAX_NODE_RULES:
        yield (
            f"spec.template has {count} selectors, tolerations and rules of node affinity, and may have "
            f"{MAX_NODE_RULES}. One rule can list many values."
        )


def _misplaced(template: dict[str, Any]) -> Iterator[str]:
    for key in sorted(template.keys() - {"metadata", "spec"}):
        yield f"spec.template has no field {key!r}. A pod's fields go under spec.template.spec."
    for key in sorted(template.get("metadata", {}).keys() - {"labels", "annotations"}):
        yield _refusal(f"metadata.{key}", "Give only labels and annotations.")


def _owned(pod: dict[str, Any], template: _Template) -> Iterator[str]:
    yield from (_refusal(f"spec.{name}", advice) for name, advice in _POD_FIELDS.items() if name in pod)
    for key, advice in _SELECTORS.items():
        if key in template.spec.node_selector:
            yield _refusal(f"spec.nodeSelector[{key}]", advice)
    for kind, keys in (("labels", template.metadata.labels), ("annotations", template.metadata.annotations)):
        for key in (key for key in keys if key.startswith(_OUR_KEYS)):
            yield _refusal(
                f"metadata.{kind}[{key}]", "Remove it; a queue is a label on the TPUSystem itself."
            )
    for volume in template.spec.volumes:
        if volume.name.startswith(RESERVED_VOLUME_PREFIX):
            yield _refusal(f"spec.volumes[{volume.name}]", "Choose another name.")
    for container in [*template.spec.containers, *template.spec.init_containers]:
        if labels.TPU_RESOURCE in container.resources.limits | container.resources.requests:
            path = f"spec.containers[{container.name}].resources[{labels.TPU_RESOURCE}]"
            yield _refusal(path, "The worker takes all of its node's chips.")
    for raw, container in zip(pod.get("containers", []), template.spec.containers, strict=True):
        if container.name == labels.WORKER_CONTAINER:
            yield from _owned_in_worker(raw, container)


def _owned_in_worker(raw: dict[str, Any], worker: _TemplateContainer) -> Iterator[str]:
    yield from (
        _refusal(f"{_WORKER}.{name}", advice) for name, advice in _WORKER_FIELDS.items() if name in raw
    )
    for variable in worker.env:
        if re.match(AGENT_VARIABLE_PATTERN, variable.name):
            yield _refusal(f"{_WORKER}.env[{variable.name}]", "Remove it.")
    for mount in worker.volume_mounts:
        if f"{mount.mount_path}/".startswith(f"{HOME}/"):
            yield _refusal(f"{_WORKER}.volumeMounts[{mount.mount_path}]", "Mount it elsewhere.")
