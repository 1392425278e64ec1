"""The hardware path, as far as it goes without hardware: real device objects and the real TPU compiler."""

import json
from typing import NamedTuple

import pytest

from tpusystem.model import wire
from tpusystem.model.catalog import GENERATIONS
from tpusystem.model.reports import Reason
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import HostDevices, Topology
from tpusystem_agent.failures.diagnosis import of_runtime_error

pytestmark = pytest.mark.slow


class Case(NamedTuple):
    generation: str
    topology: str
    slices: int = 1

    def for_libtpu(self):
        options = {"num_slices": self.slices} if self.slices > 1 else {}
        if self.generation == "v4":
            # As v4 runs in practice: one device for both of a chip's cores.
            options["chip_config_name"] = "megacore"
        return f"{self.generation}:{self.topology}", options


SLICES = [
    Case("v4", "2x2x2"),
    Case("v5e", "4x4"),
    Case("v5p", "2x2x2"),
    Case("v6e", "4x4"),
    Case("tpu7x", "2x2x2"),
]
CASES = [*SLICES, Case("v5e", "2x4", slices=2), Case("tpu7x", "2x2x2", slices=2)]
COLLECTIVES = {"all-reduce", "all-reduce-start", "collective-permute", "collective-permute-start"}


def name_of(case):
    return "-".join(map(str, case))


@pytest.fixture(scope="module")
def seen(with_libtpu):
    answers = with_libtpu("probe_slices.py", json.dumps([case.for_libtpu() for case in CASES]))
    return dict(zip(CASES, answers, strict=True))


def test_every_generation_is_covered():
    assert {case.generation for case in SLICES} == {generation.name for generation in GENERATIONS}


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_libtpus_devices_give_the_shape_that_was_asked_for(seen, case):
    shape = resolve_shape(case.generation, case.topology)

    topology = Topology.from_hosts(wire.decode(HostDevices, host) for host in seen[case]["hosts"])

    assert seen[case]["platforms"] == ["tpu"]
    assert (topology.mesh_shape, topology.host_shape) == (shape.mesh_shape, shape.host_shape)
    assert topology == Topology.expected(shape, case.slices)


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_tpu_compiler_keeps_what_each_check_is_there_to_check(seen, case):
    operations = {name: set(found) for name, found in seen[case]["operations"].items()}

    assert operations["Arithmetic"] >= {"multiply", "add"}
    assert "convolution" in operations["Matmul"]
    assert not (operations["Arithmetic"] | operations["Matmul"]) & COLLECTIVES
    assert operations["AllReduce"] & {"all-reduce", "all-reduce-start"}
    assert operations["RingPermute"] & {"collective-permute", "collective-permute-start"}
    # Between slices, data goes by way of the hosts.
    for name in ("AllReduce", "RingPermute"):
        assert (operations[name] >= {"send", "recv"}) == (case.slices > 1)


def test_libtpus_own_error_without_a_chip_is_read_as_no_devices(with_libtpu):
    outcome = with_libtpu("probe_no_chip.py", JAX_PLATFORMS="tpu,cpu")

    assert of_runtime_error(outcome["error"]).reason is Reason.NO_DEVICES
