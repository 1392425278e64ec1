"""Advice about a valid spec. `plan`, `init` and the status of a waiting system all show it."""

from collections.abc import Iterator

from tpusystem.api.system_spec import Platform, SystemSpec
from tpusystem.model import labels
from tpusystem.model.catalog import read_accelerator
from tpusystem.model.shape import Shape

# Cloud TPU offers larger slices than GKE, so larger ones get a warning and are not refused.
_LARGEST_ON_GKE = {"v4": ("12x16x16", 3072), "v5p": ("16x16x24", 6144)}


def on_the_form(spec: SystemSpec, shape: Shape) -> str | None:
    """Only 2x4 comes with two sizes of host. There is no advice if the spec chooses one."""
    if shape.topology != "2x4" or spec.chips_per_host or read_accelerator(spec.accelerator).chips_per_host:
        return None
    return (
        "2x4 is taken as two hosts of 4 chips. For one host of 8, set chipsPerHost (--chips-per-host) to 8."
    )


def on_gke(spec: SystemSpec, shape: Shape) -> Iterator[str]:
    """Yields reasons why GKE may never give the system nodes, or libtpu may not start on them."""
    if spec.platform is not Platform.TPU:
        return
    largest, chips = _LARGEST_ON_GKE.get(shape.generation.name, ("", shape.chips))
    if shape.chips > chips:
        yield f"GKE's largest {shape.generation.name} slice is {largest}. Use several slices instead."
    if spec.slices > 1 and shape.hosts == 1:
        yield "GKE supports several slices in one program only when each has more than one host."


def on_new_pools(spec: SystemSpec, shape: Shape) -> str | None:
    # The template may name the policy in a selector or in an affinity.
    if shape.generation.name != "tpu7x" or shape.hosts == 1 or labels.PLACEMENT_POLICY in str(spec.template):
        return None
    return f"For GKE to create a tpu7x pool, spec.template must select {labels.PLACEMENT_POLICY}."
