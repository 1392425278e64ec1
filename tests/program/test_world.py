"""The library on four real JAX processes. One launch observes everything, and each test judges a part."""

import pickle

import jax
import numpy as np
import optax
import pytest

from tests.program import observer
from tests.program.launch import launched, outputs
from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import HostDevices, Topology

pytestmark = pytest.mark.slow

# Two slices of two hosts. As on hardware, a process index tells neither the slice nor the position.
ORIGINS = [[1, 0, 2, 0], [0, 0, 2, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
SHAPE = resolve_shape("v5e", "2x4")
TOPOLOGY = Topology.from_hosts(
    HostDevices(index, slice_index, "TPU v5 lite", SHAPE.host_coordinates(origin))
    for index, (slice_index, *origin) in enumerate(ORIGINS)
)
SPEC = {"coresPerReplica": 2}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    with launched(folder, [observer.__file__, folder], "2x4", ORIGINS, SPEC) as processes:
        outputs(folder, processes)
    return [pickle.loads((folder / f"host-{host}").read_bytes()) for host in range(len(ORIGINS))]


def assignment_for(spec):
    return plan_replication(Replication.from_spec(spec), TOPOLOGY).assignment


def merged(parts):
    return {core: value for part in parts for core, value in part.items()}


def test_initialize_joins_once_and_describes_the_run(hosts):
    for index, seen in enumerate(host["identity"] for host in hosts):
        assert seen["same_twice"]
        assert (seen["host"], seen["run"], seen["origins"]) == (index, ("trial", 2), ORIGINS)


def test_the_mesh_is_the_assignment_and_keeps_each_replica_in_a_slice(hosts):
    for seen in (host["identity"] for host in hosts):
        assert list(seen["axes"].items()) == [("replica", 8), ("model", 2)]
        assert seen["mesh"] == assignment_for(SPEC).to_lists()
        assert [{ORIGINS[host][0] for host, _ in row} for row in seen["mesh"]] == [{0}] * 4 + [{1}] * 4
        assert seen["device_for_replica"] == assignment_for(SPEC).core(3, 1)


def test_stand_ins_count_as_accelerators(hosts):
    for index, seen in enumerate(host["identity"] for host in hosts):
        assert seen["accelerators"] == [(host, ordinal) for host in range(4) for ordinal in range(4)]
        assert (seen["first_host"], seen["ran_on"]) == (0, [(index, 0)])


@pytest.mark.parametrize(
    ("name", "calls_by_host", "call_batch"),
    [
        ("per core", [4, 4, 4, 4], 2),
        ("per core, ring order", [4, 4, 4, 4], 2),
        ("per core, two cores", [1, 1, 1, 1], 8),
        ("per host", [1, 1, 1, 1], 8),
        ("per host iterator", [1, 1, 1, 1], 4),
        ("per host, across hosts", [0, 0, 1, 1], 16),
        ("per host iterator, across hosts", [0, 0, 1, 1], 8),
        ("broadcast", [1, 0, 0, 0], 32),
        ("single core", [1, 0, 0, 0], 32),
    ],
)
def test_every_example_reaches_exactly_the_replicas_it_should(hosts, name, calls_by_host, call_batch):
    seen = [host["feeding"][name] for host in hosts]
    calls = [call for host in seen for call in host["calls"]]
    replicas = assignment_for(observer.FEEDS[name]).replicas
    share = observer.BATCH // len(replicas)

    assert [len(host["calls"]) for host in seen] == calls_by_host
    assert {call.batch_size for call in calls} == {call_batch}
    assert sorted(call.index for call in calls) == list(range(len(calls)))
    assert sorted(replica for call in calls for replica in call.replicas) == list(range(len(replicas)))
    for step in range(observer.STEPS):
        expected = {}
        for call in calls:
            for position, replica in enumerate(call.replicas):
                first = 1000 * call.index + (step * len(call.replicas) + position) * share
                ids = range(32 * step, 32 * step + 32) if name == "broadcast" else range(first, first + share)
                expected |= {core: list(ids) for core in replicas[replica]}
        ids, odd = (merged(host["steps"][step][key] for host in seen) for key in ("id", "odd"))

        assert {core: values.tolist() for core, values in ids.items()} == expected
        assert all(odd[core].dtype == bool and (odd[core] == ids[core] % 2).all() for core in ids)


def test_all_hosts_stop_when_the_shortest_input_ends(hosts):
    assert [host["uneven"] for host in hosts] == [[2, 2]] * 4


def test_all_hosts_refuse_batches_that_differ_between_hosts(hosts):
    assert all("The hosts' batches differ" in host["disagreeing"] for host in hosts)


@pytest.mark.parametrize("name", observer.PARTITIONS)
def test_partition_dims_cut_a_replicas_batch_among_its_cores(hosts, name):
    dims = observer.PARTITIONS[name]
    replicas = assignment_for({"coresPerReplica": int(np.prod(dims))}).replicas
    images, labels = (merged(host["partitioned"][name][key] for host in hosts) for key in ("image", "label"))

    for replica, cores in enumerate(replicas):
        tiles = [np.split(observer.images(), len(replicas))[replica]]
        for axis, parts in enumerate(dims):
            tiles = [part for tile in tiles for part in np.split(tile, parts, axis)]
        for core, tile in zip(cores, tiles, strict=True):
            np.testing.assert_array_equal(images[core], tile)
            np.testing.assert_array_equal(labels[core], np.split(np.arange(32), len(replicas))[replica])
    assert hosts[0]["partitioned"][name]["gradient"] == pytest.approx(observer.images().mean())


def test_eval_on_the_cpu_gives_the_first_host_the_whole_batch(hosts):
    assert [host["eval_on_cpu"] for host in hosts] == [[[0, 1, 2, 3, 4]], [], [], []]


@pytest.mark.parametrize(
    ("reduction", "replicas", "w"), [("mean", 16, 12.6), ("sum", 16, 2 + 21.2 * 16), ("sum", 4, 2 + 21.2 * 4)]
)
def test_one_step_gives_the_weight_worked_out_on_paper(hosts, reduction, replicas, w):
    for host in hosts:
        assert host["one_step"][reduction, replicas] == {"w": pytest.approx(w), "shards": [replicas]}


@pytest.mark.parametrize("name", observer.OPTIMIZERS)
def test_the_error_of_linear_regression_does_not_rise(hosts, name):
    losses = hosts[0]["regression"][name]["losses"]

    assert (np.diff(losses) < 0).all()
    assert len(losses) == 10


@pytest.mark.parametrize("name", observer.OPTIMIZERS)
def test_every_replica_ends_with_the_state_that_one_process_computes(hosts, name):
    optimizer, params = observer.OPTIMIZERS[name], observer.regression_start()
    moments = optimizer.init(params)
    for _ in range(10):
        gradient = jax.grad(observer.regression_loss)(params, observer.regression_data())
        updates, moments = optimizer.update(gradient, moments)
        params = optax.apply_updates(params, updates)

    for index, expected in enumerate(jax.tree.leaves((params, moments))):
        copies = [copy for host in hosts for copy in host["regression"][name]["state"][index]]
        assert len(copies) == 16
        assert len({copy.tobytes() for copy in copies}) == 1
        np.testing.assert_allclose(copies[0], expected, rtol=1e-4, atol=1e-5)


def test_weights_can_be_sharded_over_the_model_axis(hosts):
    gradient = jax.grad(observer.regression_loss)(observer.regression_start(), observer.regression_data())
    shards = merged(host["model_parallel"] for host in hosts)

    for cores in assignment_for({"coresPerReplica": 2}).replicas:
        np.testing.assert_allclose(np.hstack([shards[core] for core in cores]), gradient["w"], rtol=1e-4)


def test_batch_norm_agrees_with_one_process(hosts):
    x = observer.regression_data()[0]
    moving_mean = np.zeros(4)
    for step in range(3):
        moving_mean = 0.9 * moving_mean + 0.1 * (x + step).mean(axis=0)

    for seen in (host["batch_norm"] for host in hosts):
        np.testing.assert_allclose(seen["moving_mean"], [moving_mean] * 4, rtol=1e-5)
        assert seen["gradient"] == pytest.approx(2 * x.var(axis=0).mean(), rel=1e-4)
