"""What a spec asks for, or why it cannot be had."""

import json
from dataclasses import dataclass
from functools import lru_cache

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import ReplicationSpec
from tpusystem.api.system_status import ReplicationStatus, ShapeStatus
from tpusystem.api.validation import check_system, expected_replication
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem_operator.facts import Remark

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


@dataclass(frozen=True)
class ResolvedSpec:
    shape: Shape | None = None
    """None when no pod can be made from this spec."""
    spec_hash: str = ""
    problem: Remark | None = None
    replication: ReplicationStatus | None = None
    warnings: tuple[str, ...] = ()


def resolve_spec(system: TPUSystem) -> ResolvedSpec:
    spec = system.spec
    try:
        shape = check_system(spec)
    except InvalidSpec as error:
        return ResolvedSpec(problem=Remark("InvalidSpec", str(error)))
    # Changing what goes into this hash would replace every user's pods at the next upgrade.
    fields: list[object] = [
        shape.generation.name,
        shape.topology,
        shape.chips_per_host,
        spec.slices,
        spec.platform.value,
    ]
    fields += [spec.image, spec.python, spec.template or None, system.metadata.labels.get(QUEUE_LABEL)]
    spec_hash = labels.digest(json.dumps(fields, sort_keys=True), 16)
    if spec.replication is None:
        return ResolvedSpec(shape, spec_hash)
    return ResolvedSpec(shape, spec_hash, *_replication(spec.replication, shape, spec.slices))


@lru_cache(maxsize=1024)
def _replication(
    replication: ReplicationSpec, shape: Shape, slices: int
) -> tuple[Remark | None, ReplicationStatus | None, tuple[str, ...]]:
    """Counts and sizes follow from the shape alone, whichever process stands where."""
    try:
        plan = expected_replication(replication, shape, slices)
    except InvalidSpec as error:
        return Remark("InvalidReplication", str(error)), None, ()
    return None, ReplicationStatus.model_validate(plan.to_status()), plan.warnings


@lru_cache(maxsize=256)
def shape_of(size: ShapeStatus) -> Shape:
    return resolve_shape(size.accelerator, size.topology, size.chips_per_host)
