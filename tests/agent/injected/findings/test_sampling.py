"""The measuring in real JAX. `make test-jax` runs these on the oldest and the newest."""

import sys
from pathlib import Path

import pytest

from tests.agent.hosts import epoch_folder, notices_in, run_on_hosts
from tpusystem.model.observations import unpack_checksums
from tpusystem_agent.ipc import events
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents

pytestmark = pytest.mark.slow

# It stands in for a TPU's own account of its memory, which CPU devices do not give.
CHECKSUMS = """
import types, jax, jax.numpy as jnp, numpy as np
from tpusystem_agent.injected.findings.checksums import Checksums, Kind

def reading(values):
    shard, checksums = jax.device_put(values), Checksums()
    kind, shards = Kind(values.shape, values.dtype, None), {shard.device: shard}
    checksums.prepare(kind, shards, at_once=True)
    return checksums.start([(kind, shards)])[0][shard.device].read()

chance = np.random.default_rng(0)
for shape in ((3, 5), (1, 130, 140)):
    for dtype in (np.float32, jnp.bfloat16, np.int8):
        values = (9 * chance.normal(size=shape)).astype(dtype)
        clean = reading(values)
        assert clean == reading(values.copy()) and clean[1:] == (False, False, True)
        for bit in (0, 8 * values.nbytes - 1):
            flipped = values.copy()
            flipped.view(np.uint8).reshape(-1)[bit // 8] ^= 1 << bit % 8
            assert reading(flipped).checksum != clean.checksum
        assert reading(np.ascontiguousarray(values[..., ::-1])).checksum != clean.checksum
    for number, flags in ((np.nan, (True, False)), (np.inf, (False, True)), (-np.inf, (False, False))):
        values = np.zeros(shape, np.float32)
        values[..., 0] = number
        assert reading(values)[1:3] == flags
    assert not reading(np.broadcast_to(np.arange(shape[-1], dtype=np.float32), shape).copy()).varies

kinds = [Kind((4,), np.dtype("f"), None)] * 1000
for free, has_room in ((1 << 30, True), (1 << 20, False)):
    stats = {"bytes_limit": 16 << 30, "bytes_in_use": 0, "peak_bytes_in_use": (16 << 30) - free}
    jax.local_devices = lambda: [types.SimpleNamespace(memory_stats=lambda: stats)]
    assert Checksums().has_room_for(kinds) == has_room
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For `on` and `off`: what each host printed, and what it measured."""
    results = {}
    for switch in ("on", "off"):
        folder = tmp_path_factory.mktemp(switch)
        hosts = run_on_hosts(2, folder, sys.executable, Path(__file__).with_name("sampling.py"), switch)
        assert [host.returncode for host in hosts] == [0, 0], hosts[0].stderr
        measured = [ProgramEvents(epoch_folder(folder, rank)).take_finding_events() for rank in range(2)]
        printed = [[line for line in host.stdout.splitlines() if "Gloo" not in line][-4:] for host in hosts]
        assert notices_in(epoch_folder(folder, 0)) == {}
        results[switch] = printed, measured
    return results


def first_samples(runs, function):
    """Of the first four calls, each as the two hosts'."""
    of_each = (
        [one for one in host if isinstance(one, events.Sampled) and one.function == function][:4]
        for host in runs["on"][1]
    )
    return list(zip(*of_each, strict=True))


def differing_roles(samples):
    checksums = [one for sample in samples for one in unpack_checksums(sample.checksums)]
    return {a.arrays[0] for a in checksums for b in checksums if a[:2] == b[:2] and a.value != b.value}


def test_the_program_computes_the_same_and_frees_what_it_drops(runs):
    assert runs["on"][0] == runs["off"][0] and "is freed: True" in runs["on"][0][0]
    assert runs["off"][1] == [[], []]


def test_equal_replicas_agree_on_all_devices_although_they_are_donated(runs):
    samples = first_samples(runs, "healthy")

    assert [(first.call, second.call) for first, second in samples] == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert list(map(differing_roles, samples)) == [set()] * 4
    assert [one.devices for one in unpack_checksums(samples[3][0].checksums)] == [0b11, 0b11]


def test_another_seed_shows_in_the_first_inputs_and_in_every_output(runs):
    assert list(map(differing_roles, first_samples(runs, "unseeded"))) == [{"f", "s"}, {"s"}, {"s"}, {"s"}]
    names = [one.names for one in runs["on"][1][0] if isinstance(one, events.ArraysNamed)]
    assert "state['half']\nstate['small']" in names


@pytest.mark.parametrize(
    ("function", "are_equal"), [("healthy", False), ("unseeded", False), ("same_rows", True)]
)
def test_batches_are_seen_in_launches_that_stay_in_native_code(runs, function, are_equal):
    for first, second in first_samples(runs, function)[2:]:
        assert (first.batch_name, first.batch_rows) == (
            "batch",
            8,
        ) and first.batch_place != second.batch_place
        assert (first.batch_content == second.batch_content) == are_equal


def test_a_loss_that_is_nan_only_in_the_last_launches_is_found_at_the_exit(runs):
    [seen] = [one for one in runs["on"][1][1] if isinstance(one, events.NotFiniteSeen)]

    assert (seen.function, seen.output, seen.launch - seen.finite_launch) == (
        "overflowing",
        "result['loss']",
        1,
    )


def test_the_argument_that_makes_a_step_compile_again_is_named(runs):
    last = [one for one in runs["on"][1][0] if isinstance(one, events.CompiledAgain)][-1]

    assert (last.function, last.count, last.change) == ("unpadded", 22, "batch, last from [8, 21] to [8, 22]")


def test_checksums_see_every_bit_and_wait_for_room(tmp_path):
    [host] = run_on_hosts(1, tmp_path, sys.executable, "-c", CHECKSUMS)

    assert host.returncode == 0, host.stderr


def test_hosts_that_are_launches_apart_still_sample_the_same_calls(runs):
    assert list(map(differing_roles, first_samples(runs, "<lambda>"))) == [set()] * 4
