"""What a system's spec asks for, or why it cannot be had. It is worked out once for each edit."""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tpusystem.api.observed import shape_status
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import ReplicationSpec
from tpusystem.api.system_status import ReplicationStatus, ShapeStatus
from tpusystem.api.template import without_nulls
from tpusystem.api.validation import check_admission, check_system, expected_replication
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec
from tpusystem_operator import kueue
from tpusystem_operator.reasons import Remark, SystemReason


@dataclass(frozen=True, eq=False)
class ResolvedSpec:
    size: ShapeStatus | None = None
    """None when no pod can be made from this spec."""
    spec_hash: str = ""
    template: dict[str, Any] = field(default_factory=dict)
    queue: str | None = None
    problem: Remark | None = None


@dataclass(frozen=True)
class ResolvedReplication:
    status: ReplicationStatus | None = None
    warnings: tuple[str, ...] = ()
    problem: Remark | None = None
    sizes: tuple[int, ...] | None = None
    """The numbers of slices that its batches can be divided among. None when it has no say in that."""


def resolve_spec(system: TPUSystem) -> ResolvedSpec:
    spec, queue = system.spec, kueue.queue_of(system.metadata)
    try:
        shape = check_system(spec)
        check_admission(spec, system.metadata.labels)
    except InvalidSpec as error:
        return ResolvedSpec(problem=Remark(SystemReason.INVALID_SPEC, str(error)))
    # Changing what goes into this hash would replace every user's pods at the next upgrade.
    fields: list[object] = [shape.generation.name, shape.topology, shape.chips_per_host, spec.slices]
    fields += [spec.platform.value, spec.image, spec.python, spec.template or None, queue]
    fields += [spec.local_checkpoints.to_resource()] if spec.local_checkpoints else []
    spec_hash = labels.digest(json.dumps(fields, sort_keys=True), 16)
    return ResolvedSpec(
        shape_status(shape, spec.slices), spec_hash, without_nulls(spec.template or {}), queue
    )


@lru_cache(maxsize=1024)
def resolve_replication(replication: ReplicationSpec | None, size: ShapeStatus | None) -> ResolvedReplication:
    """This is cached apart from the spec, because for the largest slices it takes a fifth of a second."""
    if replication is None or size is None:
        return ResolvedReplication()
    try:
        # Counts and sizes follow from the shape alone, whichever process stands where.
        plan = expected_replication(replication, size.resolve(), size.slices)
    except InvalidSpec as error:
        return ResolvedReplication(problem=Remark(SystemReason.INVALID_REPLICATION, str(error)), sizes=())
    status = ReplicationStatus.model_validate(plan.to_status())
    return ResolvedReplication(status, plan.warnings, sizes=tuple(plan.usable_sizes()))


def replication_on_fewer(replication: ReplicationSpec | None, size: ShapeStatus) -> ReplicationStatus | None:
    if replication and replication.replicas != 1:
        replication = replication.model_copy(update={"replicas": None})
    return resolve_replication(replication, size).status
