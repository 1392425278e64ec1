"""The slice that a workload runs on, from the nodes that its pods ask for."""

from contextlib import suppress
from dataclasses import dataclass

from tpusystem.model import labels
from tpusystem.model.catalog import GENERATIONS, parse_topology, read_accelerator
from tpusystem.model.errors import InvalidSpec, listed, quoted
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem_cli.manifests.conversion.job_models import PodSpec
from tpusystem_cli.manifests.conversion.template import SLICE_TOPOLOGY
from tpusystem_cli.manifests.conversion.workload import Note, Workload


@dataclass(frozen=True)
class ShapeFlags:
    """For pods that do not say it themselves, such as those that choose a pool by its name."""

    accelerator: str | None = None
    topology: str | None = None


def shape_of(workload: Workload, flags: ShapeFlags, note: Note) -> Shape:
    job, pod = workload.job, workload.job.template
    cut_out = pod.metadata.annotations.get(SLICE_TOPOLOGY)
    own = ShapeFlags(_selected(pod.spec, labels.ACCELERATOR), cut_out or _selected(pod.spec, labels.TOPOLOGY))
    _refuse_contradictions(own, flags)
    accelerator, topology = flags.accelerator or own.accelerator, own.topology or flags.topology
    if not accelerator or not (topology or _names_a_size(accelerator)):
        raise InvalidSpec(_on_what_is_missing(accelerator, topology))
    shape = resolve_shape(accelerator, topology, sum(container.chips for container in pod.spec.containers))
    if cut_out:
        note(f"{SLICE_TOPOLOGY} is left out: a slice is not put together, but is one whole {cut_out} pool.")
    if {job.parallelism, job.completions or job.parallelism} != {shape.hosts}:
        raise InvalidSpec(
            f"A {shape.topology} slice has {shape.hosts} of these pods, but parallelism is "
            f"{job.parallelism} and completions is {job.completions or job.parallelism}. "
            "A run is one process on every host."
        )
    if shape.hosts > 1 and not workload.is_indexed:
        raise InvalidSpec("Its pods have no indexes, so they form no slice. Set completionMode: Indexed.")
    return shape


def _selected(pod: PodSpec, label: str) -> str | None:
    """The one value that the pod's nodeSelector, or else every term of its node affinity, allows."""
    if value := pod.node_selector.get(label):
        return value
    # What is absent selects nothing. What is malformed is refused later, with the rest of the template.
    with suppress(LookupError, TypeError):
        required = pod.given()["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        choices = [
            {
                str(value)
                for rule in term["matchExpressions"]
                if (rule["key"], rule["operator"]) == (label, "In")
                for value in rule["values"]
            }
            for term in required["nodeSelectorTerms"]
        ]
        if all(choices) and len(values := set().union(*choices)) == 1:
            return str(values.pop())
    return None


def _refuse_contradictions(own: ShapeFlags, flags: ShapeFlags) -> None:
    if own.accelerator and flags.accelerator:
        generations = {read_accelerator(text).generation for text in (own.accelerator, flags.accelerator)}
        if len(generations) > 1:
            raise InvalidSpec(f"Its pods ask for {quoted(own.accelerator)}. Leave --accelerator out.")
    if own.topology and flags.topology and parse_topology(own.topology) != parse_topology(flags.topology):
        raise InvalidSpec(f"Its pods ask for {quoted(own.topology)}. Leave --topology out.")


def _names_a_size(accelerator: str) -> bool:
    named = read_accelerator(accelerator)
    return bool(named.cores or named.topology)


def _on_what_is_missing(accelerator: str | None, topology: str | None) -> str:
    if accelerator:
        return f"Its pods do not select one {labels.TOPOLOGY}. Name the slice's shape with --topology."
    fitting = [one for one in GENERATIONS if topology and parse_topology(topology) in one.topologies()]
    choices = listed((one.name for one in fitting or GENERATIONS), "or")
    if topology:
        return f"Its pods do not select one {labels.ACCELERATOR}. Name it with --accelerator: {choices}."
    return (
        f"Its pods select neither {labels.ACCELERATOR} nor {labels.TOPOLOGY}. "
        f"Name them with --accelerator ({choices}) and --topology."
    )
