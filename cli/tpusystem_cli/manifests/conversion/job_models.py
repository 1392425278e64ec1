"""The parts of a JobSet and a Job that a conversion reads. The rest stays in `model_extra`, to be named."""

from pydantic import ConfigDict

from tpusystem.api.common import Count, Json, Model
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec, quoted


class Part(Model):
    model_config = ConfigDict(extra="allow")

    def given(self, *without: str) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=set(without))


class ManifestMetadata(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class FieldReference(Part):
    field_path: str


class ValueSource(Part):
    field_ref: FieldReference | None = None
    resource_field_ref: Json | None = None


class EnvVar(Part):
    name: str
    value: str = ""
    value_from: ValueSource | None = None


class Resources(Part):
    limits: Json = {}
    requests: Json = {}


class Container(Part):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    working_dir: str | None = None
    env: list[EnvVar] = []
    env_from: list[Json] = []
    resources: Resources = Resources()
    security_context: Json = {}

    @property
    def chips(self) -> int:
        count = str((self.resources.requests | self.resources.limits).get(labels.TPU_RESOURCE, 0))
        if not count.isdecimal() or len(count) > 4:
            raise InvalidSpec(f"The container {self.name} asks for {quoted(count)} chips. Write a number.")
        return int(count)


class PodSpec(Part):
    containers: list[Container]
    init_containers: list[Container] = []
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    active_deadline_seconds: Count | None = None
    termination_grace_period_seconds: Count | None = None


class PodTemplate(Part):
    metadata: ManifestMetadata = ManifestMetadata()
    spec: PodSpec


class ExitCodes(Part):
    operator: str
    values: list[int]
    container_name: str | None = None


class FailureRule(Part):
    action: str
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: list[Json] = []
    on_job_failure_reasons: list[str] = []


class FailurePolicy(Part):
    max_restarts: Count = 0
    rules: list[FailureRule] = []


class JobSpec(Part):
    template: PodTemplate
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str | None = None
    backoff_limit: Count = 6
    pod_failure_policy: FailurePolicy = FailurePolicy()
    active_deadline_seconds: Count | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False


class Job(Part):
    metadata: ManifestMetadata = ManifestMetadata()
    spec: JobSpec


class ReplicatedJob(Part):
    name: str
    replicas: Count = 1
    template: Job


class JobSetSpec(Part):
    replicated_jobs: list[ReplicatedJob]
    failure_policy: FailurePolicy = FailurePolicy()
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False


class JobSet(Part):
    metadata: ManifestMetadata = ManifestMetadata()
    spec: JobSetSpec
