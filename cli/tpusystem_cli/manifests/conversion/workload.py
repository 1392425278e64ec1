"""Reads a JobSet and a Job as one thing: some copies of one Job, and what becomes of their failures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import ValidationError

from tpusystem.api.common import Json
from tpusystem.api.problems import describe
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem_cli.manifests.conversion.job_models import (
    FailureRule,
    Job,
    JobSet,
    JobSpec,
    ManifestMetadata,
    Part,
)

Note = Callable[[str], None]
"""Names something that does not carry over."""

KINDS = ("JobSet", "Job")

_Part = TypeVar("_Part", bound=Part)
_EXIT_CODES = frozenset(range(1, 256))


@dataclass(frozen=True)
class Workload:
    metadata: ManifestMetadata
    job: JobSpec
    copies: int
    is_indexed: bool
    is_suspended: bool
    ttl_seconds: int | None
    max_restarts: int
    restart_on: list[int] | None
    """None for any exit code."""

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name.rstrip("-.")


def read(manifest: Json, note: Note) -> Workload:
    if manifest["kind"] == "JobSet":
        return _of_job_set(_parsed(JobSet, manifest), note)
    job = _parsed(Job, manifest)
    spec = job.spec
    _note_the_rest(spec, "spec", note)
    return Workload(
        metadata=job.metadata,
        job=spec,
        copies=1,
        is_indexed=spec.completion_mode == "Indexed",
        is_suspended=spec.suspend,
        ttl_seconds=spec.ttl_seconds_after_finished,
        max_restarts=spec.backoff_limit,
        restart_on=_restart_on(spec, note),
    )


def _of_job_set(job_set: JobSet, note: Note) -> Workload:
    spec, policy = job_set.spec, job_set.spec.failure_policy
    jobs = [one for one in spec.replicated_jobs if one.replicas]
    containers = [container for one in jobs for container in one.template.spec.template.spec.containers]
    if any("pathways" in f"{container.name} {container.image}" for container in containers):
        raise InvalidSpec(
            "It uses Pathways, and tpusystem runs one JAX process on each host. Keep the JobSet."
        )
    with_chips = [one for one in jobs if any(c.chips for c in one.template.spec.template.spec.containers)]
    if not with_chips:
        raise InvalidSpec(f"None of its containers asks for {labels.TPU_RESOURCE}.")
    job = with_chips[0].template.spec
    if any(one.template.spec != job for one in with_chips):
        raise InvalidSpec(
            f"Its replicated jobs {listed(one.name for one in with_chips)} differ, and all of a system's "
            "slices are alike. Put each in a JobSet of its own."
        )
    for other in jobs:
        if other not in with_chips:
            note(f"The replicated job {other.name} uses no TPU, and is left out. Run it as a Job of its own.")
    _note_the_rest(spec, "spec", note)
    _note_the_rest(policy, "failurePolicy", note)
    for one in with_chips:
        _note_the_rest(one, f"replicatedJobs[{one.name}]", note)
    _note_the_rest(job, "the Job's spec", note)
    own = with_chips[0].template.metadata
    metadata = job_set.metadata.model_copy(
        update={
            "labels": own.labels | job_set.metadata.labels,
            "annotations": own.annotations | job_set.metadata.annotations,
        }
    )
    for rule in policy.rules:
        if not _fails_with_its_job(rule):
            note(
                f"The failurePolicy rule {rule.action} is left out: maxRestarts and maxInterruptions decide."
            )
    restart_on = _restart_on(job, note)
    if restart_on is not None and policy.max_restarts and not any(map(_fails_with_its_job, policy.rules)):
        # The Job fails at once, and the JobSet starts it again all the same.
        restart_on = None
    return Workload(
        metadata=metadata,
        job=job,
        copies=sum(one.replicas for one in with_chips),
        is_indexed=job.completion_mode != "NonIndexed",
        is_suspended=spec.suspend,
        ttl_seconds=spec.ttl_seconds_after_finished,
        max_restarts=(policy.max_restarts + 1) * (job.backoff_limit + 1) - 1,
        restart_on=restart_on,
    )


def _fails_with_its_job(rule: FailureRule) -> bool:
    return rule.action == "FailJobSet" and rule.on_job_failure_reasons == ["PodFailurePolicy"]


def _restart_on(job: JobSpec, note: Note) -> list[int] | None:
    """The first rule that matches a code decides."""
    workers = {None, *(container.name for container in job.template.spec.containers if container.chips)}
    undecided, fatal = set(_EXIT_CODES), set[int]()
    for rule in job.pod_failure_policy.rules:
        codes, conditions = rule.on_exit_codes, {one.get("type") for one in rule.on_pod_conditions}
        if codes and codes.container_name in workers:
            matched = (
                undecided.intersection(codes.values)
                if codes.operator == "In"
                else undecided - {*codes.values}
            )
            undecided -= matched
            fatal |= matched if rule.action in ("FailJob", "FailIndex") else set()
            if rule.action == "Ignore":
                note("The exit codes that podFailurePolicy ignores now spend one of maxRestarts.")
        elif (rule.action, conditions) != ("Ignore", {"DisruptionTarget"}):
            note(f"A podFailurePolicy rule ({rule.action}) that is not about the program's exit is left out.")
    return sorted(_EXIT_CODES - fatal) if fatal else None


def _parsed(model: type[_Part], manifest: Json) -> _Part:
    try:
        return model.model_validate(manifest, by_name=False)
    except ValidationError as error:
        raise InvalidSpec(describe(error)) from None


def _note_the_rest(part: Part, where: str, note: Note) -> None:
    for key in part.model_extra or ():
        note(f"{key} in {where} has no counterpart, and is left out.")
