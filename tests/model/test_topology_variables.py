"""The expected values are worked out from the rules in `pkg/tpu/util/util.go` of GKE's TPU device plugin."""

import pytest

from tpusystem.model import topology_variables
from tpusystem.model.shape import resolve_shape

NOWHERE, EVERYWHERE = "false,false,false", "true,true,true"


def test_a_slice_of_two_cubes_gets_all_that_the_device_plugin_would_set():
    assert topology_variables.of(resolve_shape("tpu7x", "4x4x8")) == {
        "TPU_TOPOLOGY": "4x4x8",
        "TPU_ACCELERATOR_TYPE": "tpu7x-256",
        "TPU_HOST_BOUNDS": "2,2,8",
        "HOST_BOUNDS": "2,2,8",
        "TPU_CHIPS_PER_HOST_BOUNDS": "2,2,1",
        "CHIPS_PER_HOST_BOUNDS": "2,2,1",
        "TPU_TOPOLOGY_WRAP": EVERYWHERE,
        "WRAP": EVERYWHERE,
        "TPU_TOPOLOGY_ALT": "false",
        "ALT": "false",
        "ENABLE_ICI_RESILIENCY": "true",
    }


@pytest.mark.parametrize(
    ("topology", "size", "hosts", "wrap"),
    [
        ("2x2x1", "tpu7x-8", "1,1,1", NOWHERE),
        ("2x2x2", "tpu7x-16", "1,1,2", NOWHERE),
        ("2x2x4", "tpu7x-32", "1,1,4", NOWHERE),
        ("2x4x4", "tpu7x-64", "1,2,4", NOWHERE),
        ("4x4x4", "tpu7x-128", "2,2,4", EVERYWHERE),
        ("16x24x24", "tpu7x-18432", "8,12,24", EVERYWHERE),
    ],
)
def test_only_whole_cubes_wrap_and_route_around_a_failed_switch(topology, size, hosts, wrap):
    found = topology_variables.of(resolve_shape("tpu7x", topology))

    assert (found["TPU_ACCELERATOR_TYPE"], found["TPU_HOST_BOUNDS"], found["WRAP"]) == (size, hosts, wrap)
    assert ("ENABLE_ICI_RESILIENCY" in found) == (wrap == EVERYWHERE)


@pytest.mark.parametrize(
    ("accelerator", "topology", "axes"),
    [
        ("v4", "2x4x4", ""),
        ("v4", "4x4x4", "xyz"),
        ("v5p", "2x2x4", ""),
        ("v5p", "4x8x8", "xyz"),
        ("v5e", "8x8", ""),
        ("v5e", "8x16", "y"),
        ("v6e", "4x4", ""),
        ("v6e", "16x16", "xy"),
    ],
)
def test_which_axes_wrap_in_other_generations(accelerator, topology, axes):
    assert resolve_shape(accelerator, topology).wraps == tuple(axis in axes for axis in "xyz")
