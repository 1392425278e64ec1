import base64
import json
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology, TopologyError

SHAPE = resolve_shape("v5e", "4x4")
HOSTS = Topology.expected(SHAPE).hosts
# v5e 2x2, as TensorFlow serializes it.
PROTO = base64.b64decode("CgQCAgEBEAEYBCIQAAAAAAEAAAAAAQAAAQEAAA==")


def changed(index, **fields):
    return [replace(host, **fields) if host.process_index == index else host for host in HOSTS]


def at(*origin):
    return SHAPE.host_coordinates(origin)


def test_counts_cover_all_slices_and_shapes_one():
    topology = Topology.expected(resolve_shape("tpu7x", "2x2x2"), slices=3)

    assert (topology.mesh_shape, topology.host_shape) == ((2, 2, 2, 2), (2, 2, 1, 2))
    assert (topology.num_slices, topology.num_hosts, topology.num_chips, topology.num_devices) == (
        3,
        6,
        24,
        48,
    )


def test_coordinates_lead_to_a_host_and_ordinal_and_back():
    topology = Topology.expected(SHAPE, slices=2)

    assert topology.core_at([3, 1, 0, 0], slice_index=1) == (5, 3)
    assert topology.coordinates_of(5, 3) == (3, 1, 0, 0)
    with pytest.raises(IndexError, match="no device at"):
        topology.core_at([4, 0, 0, 0])
    with pytest.raises(IndexError, match="no device 0 on host -1"):
        topology.coordinates_of(-1, 0)


@pytest.mark.parametrize(
    ("hosts", "reason", "culprits"),
    [
        ([], "NoDevices", ()),
        (changed(2, coordinates=()), "NoDevices", (2,)),
        (changed(0, coordinates=at(0, 0, 0)[:3]), "DeviceCountMismatch", (0,)),
        (changed(0, coordinates=at(0, 0, 0)[:3])[:2], "DeviceCountMismatch", ()),
        (changed(1, device_kind="TPU v4"), "TopologyMismatch", (1,)),
        (changed(1, coordinates=at(0, 2, 0)), "TopologyMismatch", (1, 2)),
        (changed(1, coordinates=at(2, 0, 0)[:2] * 2), "TopologyMismatch", (1,)),
        (changed(1, coordinates=at(-2, 0, 0)), "TopologyMismatch", (1,)),
        (changed(3, coordinates=at(4, 0, 0)), "TopologyMismatch", (3,)),
        (changed(1, coordinates=at(2, 10**30, 0)), "TopologyMismatch", (1,)),
        (changed(1, coordinates=((0, 0),) * 4), "TopologyMismatch", (1,)),
        (changed(3, process_index=0), "TopologyMismatch", (0,)),
        (changed(3, process_index=10**9), "TopologyMismatch", (10**9,)),
        (changed(3, slice_index=10**9), "TopologyMismatch", (3,)),
        (HOSTS[:3], "TopologyMismatch", ()),
        (Topology.expected(SHAPE, slices=2).hosts[:6], "TopologyMismatch", (4, 5)),
    ],
)
def test_hosts_that_form_no_whole_slice_are_refused_and_the_odd_ones_named(hosts, reason, culprits):
    with pytest.raises(TopologyError) as refusal:
        Topology.from_hosts(hosts)

    assert (refusal.value.reason, refusal.value.process_indexes) == (reason, culprits)


def test_the_proto_is_tensorflows():
    assert Topology.expected(resolve_shape("v5e", "2x2")).to_proto() == PROTO


def test_a_hardware_feature_in_the_proto_is_skipped():
    assert Topology.from_proto(PROTO + bytes.fromhex("2a0408021004")) == Topology.from_proto(PROTO)


def test_coordinates_that_need_two_bytes_survive_the_proto():
    topology = Topology.expected(resolve_shape("v4", "4x4x256"))

    assert Topology.from_proto(topology.to_proto(), "TPU v4") == topology


@pytest.mark.parametrize("proto", [b"", PROTO[:-1], b"\xff" * 20, PROTO + b"\x10\x02", b"\x08\x09" + PROTO])
def test_a_broken_proto_is_refused(proto):
    with pytest.raises(TopologyError, match="TopologyProto"):
        Topology.from_proto(proto)


@given(st.integers(0, len(PROTO)), st.binary(min_size=1, max_size=6))
def test_damage_to_a_proto_raises_nothing_but_topology_error(offset, damage):
    with suppress(TopologyError):
        Topology.from_proto(PROTO[:offset] + damage + PROTO[offset + len(damage) :])


@given(st.permutations(range(8)))
def test_status_carries_a_topology_whatever_the_order_of_processes(indexes):
    hosts = [replace(h, process_index=indexes[h.process_index]) for h in Topology.expected(SHAPE, 2).hosts]
    topology = Topology.from_hosts(hosts)
    status = {
        "topology": {"deviceKind": "TPU v5 lite"},
        "slices": [
            {
                "topologyProto": base64.b64encode(topology.to_proto(index)).decode(),
                "workers": [{"processIndex": h.process_index} for h in hosts if h.slice_index == index],
            }
            for index in range(2)
        ],
    }

    assert Topology.from_status(status) == topology


def test_a_status_without_a_topology_says_to_wait():
    with pytest.raises(TopologyError, match="Wait until the system is Ready"):
        Topology.from_status({"phase": "Pending", "slices": [{"nodePools": ["a"]}]})


def test_tpu_devices_are_read_with_their_slices():
    expected = Topology.expected(resolve_shape("tpu7x", "2x2x2"), slices=2)
    devices = [
        SimpleNamespace(
            platform="tpu",
            process_index=host.process_index,
            slice_index=host.slice_index,
            device_kind="TPU7x",
            coords=chip,
            core_on_chip=core,
        )
        for host in reversed(expected.hosts)
        for *chip, core in host.coordinates
    ]

    assert Topology.from_devices(devices) == expected


def test_cpu_devices_form_a_topology_only_where_a_simulation_is_declared(tmp_path, monkeypatch):
    devices = [SimpleNamespace(platform="cpu", process_index=index // 4) for index in range(8)]
    simulated = {"accelerator": "v5e", "topology": "2x4", "origins": [[0, 0, 2, 0], [0, 0, 0, 0]]}
    context = tmp_path / "context.json"
    monkeypatch.setenv("TPUSYSTEM_CONTEXT", str(context))

    context.write_text(json.dumps({"simulated": None}))
    with pytest.raises(TopologyError, match="Processes 0 and 1 found no TPU devices"):
        Topology.from_devices(devices)

    context.write_text(json.dumps({"simulated": simulated}))
    assert [host.origin for host in Topology.from_devices(devices).hosts] == [(0, 2, 0), (0, 0, 0)]
