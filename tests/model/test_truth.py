"""The model against what xpk, libtpu and TensorFlow say. The files in `truth/` name their sources."""

import hashlib
from pathlib import Path

import pytest
import yaml

from tpusystem.model.catalog import GENERATIONS, format_topology
from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology

SHAPES, LAYOUTS, ASSIGNMENTS = (
    yaml.safe_load((Path(__file__).with_name("truth") / f"{name}.yaml").read_text())
    for name in ("shapes", "layouts", "assignments")
)


def name_of(case):
    return "-".join(map(str, case["shape"]))


def numbers(text, separator):
    return list(map(int, text.split(separator)))


def test_the_samples_cover_every_generation():
    names = {generation.name for generation in GENERATIONS}

    assert SHAPES.keys() == names
    assert {case["shape"][0] for case in LAYOUTS} == {case["shape"][0] for case in ASSIGNMENTS} == names


@pytest.mark.parametrize("generation", GENERATIONS, ids=lambda generation: generation.name)
def test_a_generation_offers_the_shapes_that_xpk_lists(generation):
    listed = SHAPES[generation.name]
    omitted_by_xpk = {"1x1", "2x2"} if generation.name == "v5e" else set()

    offered = {format_topology(dimensions) for dimensions in generation.topologies()}

    shared = sorted(offered - omitted_by_xpk)
    assert offered >= omitted_by_xpk
    assert len(shared) == listed["count"]
    assert hashlib.sha256(" ".join(shared).encode()).hexdigest() == listed["sha256"]


@pytest.mark.parametrize("generation", SHAPES)
def test_hosts_and_size_names_agree_with_xpk(generation):
    for size_name, topology, hosts, chips_per_host, is_default in SHAPES[generation]["shapes"]:
        shape = resolve_shape(size_name, topology)

        assert shape == resolve_shape(SHAPES[generation]["label"], topology)
        assert (shape.hosts, shape.chips_per_host) == (hosts, chips_per_host)
        assert (resolve_shape(size_name) == shape) == is_default, shape


@pytest.mark.parametrize("case", LAYOUTS, ids=name_of)
def test_layouts_agree_with_libtpu(case):
    topology = Topology.expected(resolve_shape(*case["shape"]), case["slices"])

    assert [(host.process_index, list(map(list, host.coordinates))) for host in topology.hosts] == [
        (process, [numbers(device, ",") for device in devices.split()])
        for process, devices in case["processes"].items()
    ]
    assert topology.device_kind == case["kind"]


@pytest.mark.parametrize("case", ASSIGNMENTS, ids=name_of)
def test_protos_agree_with_tensorflow_byte_for_byte(case):
    topology = Topology.expected(resolve_shape(*case["shape"]))

    assert topology.to_proto() == case["proto"]
    assert Topology.from_proto(case["proto"], topology.device_kind) == topology
    assert list(topology.mesh_shape) == case["mesh"]


@pytest.mark.parametrize("case", ASSIGNMENTS, ids=name_of)
def test_assignments_agree_with_tensorflow(case):
    topology = Topology.expected(resolve_shape(*case["shape"]))
    for computation_shape, replicas in case["replicas"].items():
        replication = Replication.from_spec({"computationShape": numbers(computation_shape, "x")})

        plan = plan_replication(replication, topology)

        expected = [[numbers(core, ":") for core in replica.split()] for replica in replicas.split("|")]
        assert plan.assignment.to_lists() == expected, computation_shape
