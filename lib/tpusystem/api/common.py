"""What both resources share."""

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

from tpusystem.model.run_folders import worker_name

GROUP = "tpusystem.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

INT32_MAX = 2**31 - 1

Json = dict[str, Any]


class Model(BaseModel):
    """Fields are snake_case here and camelCase in the resource. A field's docstring is its reference text."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        defer_build=True,
    )

    def to_resource(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def unix_time(value: Any) -> Any:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds")[:-6] + "Z"


Timestamp = Annotated[
    float,
    BeforeValidator(unix_time),
    PlainSerializer(rfc3339, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
"""Unix seconds in Python, RFC 3339 in the resource."""

Count = Annotated[int, Field(ge=0, le=INT32_MAX)]
Positive = Annotated[int, Field(ge=1, le=INT32_MAX)]


def rules(*validations: dict[str, str]) -> dict[str, Any]:
    """CEL rules, as a schema's extra keys."""
    return {"x-kubernetes-validations": list(validations)}


def keyed_by(key: str) -> dict[str, Any]:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}


class OwnerReference(Model):
    kind: str
    name: str
    uid: str


class Metadata(Model):
    name: str
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int = 1
    creation_timestamp: Timestamp = 0
    deletion_timestamp: Timestamp | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] | None = None


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word for programs."""
    message: str = ""
    """Why, for people."""
    last_transition_time: Timestamp
    """When `status` last changed."""
    observed_generation: int
    """The generation of the spec that it was judged against."""


class Conditioned(Model):
    observed_generation: int = Field(default=-1, json_schema_extra={"default": -1})
    """The generation of the spec that this status describes."""
    conditions: tuple[Condition, ...] = Field(default=(), json_schema_extra=keyed_by("type"))
    """The resource's conditions. `Reconciling` and `Stalled` follow kstatus."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def holds(self, kind: str) -> bool:
        condition = self.condition(kind)
        return condition is not None and condition.status == "True"


class Culprit(Model):
    slice: int
    """The worker's slice."""
    worker: int
    """The worker's id within its slice."""
    node: str | None = None
    """Its node."""
    pod: str | None = None
    """Its pod."""


def culprit_names(culprits: Sequence[Culprit]) -> list[str]:
    slices = 1 + max((culprit.slice for culprit in culprits), default=0)
    return [
        f"worker {worker_name(one.slice, one.worker, slices)}" + (f" (node {one.node})" if one.node else "")
        for one in culprits
    ]


class StackGroup(Model):
    workers: str
    """The workers with this stack, such as `0-2,5`. With several slices, `1/0-3` means slice 1."""
    count: int
    """How many they are."""
    stack: str
    """Their Python threads, the main one first and the innermost call on top."""
