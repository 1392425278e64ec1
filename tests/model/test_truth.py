"""The model against what xpk, libtpu and TensorFlow say. The tables are not part of the project."""

import base64
import csv
import json
from pathlib import Path

import pytest

from tpusystem.model.catalog import GENERATIONS, format_topology
from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology

TRUTH = Path(__file__).parents[3] / "shared" / "truth"

pytestmark = pytest.mark.skipif(not TRUTH.is_dir(), reason="the tables of other programs are absent")


def records(name):
    found = [json.loads(line) for line in (TRUTH / name).read_text().splitlines()]
    assert {record["generation"] for record in found} == {generation.name for generation in GENERATIONS}
    return [(resolve_shape(r["generation"], r["topology"], r["chipsPerHost"]), r) for r in found]


def catalog(generation):
    with (TRUTH / "catalog.csv").open() as table:
        return [row for row in csv.DictReader(table) if row["accelerator"] == generation.label]


@pytest.mark.parametrize("generation", GENERATIONS, ids=lambda generation: generation.name)
def test_a_generation_offers_the_shapes_that_xpk_lists(generation):
    omitted_by_xpk = {"1x1", "2x2"} if generation.name == "v5e" else set()

    offered = {format_topology(dimensions) for dimensions in generation.topologies()}

    assert offered == {row["topology"] for row in catalog(generation)} | omitted_by_xpk


@pytest.mark.parametrize("generation", GENERATIONS, ids=lambda generation: generation.name)
def test_hosts_and_size_names_agree_with_xpk(generation):
    for row in catalog(generation):
        shape = resolve_shape(row["short_name"], row["topology"])
        is_default = resolve_shape(row["short_name"]) == shape

        assert shape == resolve_shape(row["accelerator"], row["topology"])
        assert (shape.hosts, shape.chips_per_host) == (int(row["hosts"]), int(row["chips_per_host"]))
        assert is_default == (row["short_name_default"] == "true"), row


def test_layouts_agree_with_libtpu():
    for shape, record in records("layouts.jsonl"):
        topology = Topology.expected(shape, record["slices"])

        devices = [[host.process_index, *place] for host in topology.hosts for place in host.coordinates]

        assert devices == [device[1:] for device in record["devices"]], shape
        assert topology.device_kind == record["deviceKind"]


def test_protos_agree_with_tensorflow_byte_for_byte():
    for shape, record in records("assignments.jsonl"):
        topology = Topology.expected(shape)
        proto = base64.b64decode(record["topologyProto"])

        assert topology.to_proto() == proto, shape
        assert Topology.from_proto(proto, topology.device_kind) == topology
        assert list(topology.mesh_shape) == record["meshShape"]


def test_assignments_agree_with_tensorflow():
    for shape, record in records("assignments.jsonl"):
        for case in record["assignments"]:
            replication = Replication.from_spec({"computationShape": case["computationShape"]})

            plan = plan_replication(replication, Topology.expected(shape))

            assert plan.assignment.to_lists() == case["replicas"], (shape, case["computationShape"])
