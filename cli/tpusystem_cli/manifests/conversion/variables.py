"""A container's variables, with our labels in the place of a Job's."""

import re

from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.commands import AGENT_VARIABLE_PATTERN
from tpusystem_cli.manifests.conversion import command
from tpusystem_cli.manifests.conversion.job_models import Container, EnvVar
from tpusystem_cli.manifests.conversion.workload import Note, Workload

_INDEX = "JOB_COMPLETION_INDEX"
_OF_A_JOB = re.compile(
    r"metadata\.\w+\[.(?:(?:batch\.kubernetes|jobset\.sigs\.k8s)\.io/([\w-]+)|(job-name)).\]"
)
_OUR_LABELS = {
    "job-completion-index": labels.WORKER,
    "job-index": labels.SLICE,
    "job-global-index": labels.SLICE,
    "jobset-name": labels.SYSTEM,
    "job-name": labels.SYSTEM,
}
_AGENTS_OWN = ("TPU_WORKER_ID", "TPU_WORKER_HOSTNAMES")


def convert(container: Container, workload: Workload, is_worker: bool, note: Note) -> list[Json]:
    converted, dropped = [], set[str]()
    for variable in container.env:
        if is_worker and re.match(AGENT_VARIABLE_PATTERN, variable.name):
            note(f"The variable {variable.name} is left out: tpusystem sets it.")
            dropped.add(variable.name)
        elif entry := _converted(variable, workload, note):
            converted.append(entry)
            for name in sorted(command.references(variable.value) & dropped):
                note(
                    f"$({name}) in the variable {variable.name} is no longer expanded. Set it in the command."
                )
        else:
            dropped.add(variable.name)
    if workload.is_indexed and all(variable.name != _INDEX for variable in container.env):
        converted.append(_from_label(_INDEX, labels.WORKER))
    return converted


def known_values(container: Container, converted: list[Json]) -> dict[str, str | None]:
    """None for what only the pod knows."""
    values: dict[str, str | None] = dict.fromkeys(_AGENTS_OWN)
    values |= {one.name: None for one in container.env if re.match(AGENT_VARIABLE_PATTERN, one.name)}
    for entry in converted:
        literal = command.value_of(entry.get("value", ""), values, bool(container.env_from))
        values[entry["name"]] = None if "valueFrom" in entry else literal
    return values


def _converted(variable: EnvVar, workload: Workload, note: Note) -> Json | None:
    source, entry = variable.value_from, variable.given()
    if source and source.resource_field_ref:
        workers = {container.name for container in workload.job.template.spec.containers if container.chips}
        if str(source.resource_field_ref.get("containerName")) in workers:
            entry["valueFrom"]["resourceFieldRef"]["containerName"] = labels.WORKER_CONTAINER
    match = _OF_A_JOB.fullmatch(source.field_ref.field_path) if source and source.field_ref else None
    key = match and (match[1] or match[2])
    if key is None:
        return entry
    if key in _OUR_LABELS:
        return _from_label(variable.name, _OUR_LABELS[key])
    if key in ("replicatedjob-replicas", "global-replicas"):
        return {"name": variable.name, "value": str(workload.copies)}
    instead = " TPUSYSTEM_RUN_ATTEMPT counts attempts, from 1." if key == "restart-attempt" else ""
    note(f"The variable {variable.name} is left out: a system's pods have no {key}.{instead}")
    return None


def _from_label(name: str, label: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}
