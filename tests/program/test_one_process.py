"""What the library does with one CPU device, outside any worker."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tpusystem


@pytest.fixture
def context():
    replication = tpusystem.Replication(eval_on_tpu=False)
    return tpusystem.TPUContext(replication=replication, use_tpu=False).with_mode("train", batch_size=2)


def test_initialize_outside_a_worker_says_how_to_start_one(monkeypatch):
    monkeypatch.delenv("TPUSYSTEM_RANK", raising=False)

    with pytest.raises(RuntimeError, match=r"TPUSYSTEM_RANK.*tpusystem run"):
        tpusystem.initialize()


def test_a_training_step_runs_without_a_tpu(context):
    [batch] = context.shard_inputs(lambda call: [np.array([2.0, 7.0])])

    gradients = tpusystem.cross_replica_gradients(lambda w, x: jnp.mean((w * x - 3 * x) ** 2), context)

    assert gradients(2.0, batch) == (26.5, -53)


def test_a_batch_of_the_wrong_size_is_refused(context):
    with pytest.raises(ValueError, match="each must have 2 rows"):
        list(context.shard_inputs(lambda call: [np.zeros(2), np.zeros(1)]))


def test_input_that_ends_before_the_promised_steps_is_an_error(context):
    with pytest.raises(ValueError, match="ended after 1 of 3 steps"):
        list(context.shard_inputs(lambda call: [np.zeros(2)], steps=3))


def test_a_mesh_needs_the_devices_that_the_topology_names():
    topology = tpusystem.Topology.expected(tpusystem.resolve_shape("v5e-16"))

    with pytest.raises(RuntimeError, match="4 hosts of 4 devices"):
        tpusystem.TPUContext(topology).mesh()


def test_repeat_traces_its_step_once_for_any_number_of_steps():
    traces = []

    def step(value, factor):
        traces.append(value)
        return value * factor

    assert [tpusystem.repeat(n, step, jnp.int32(1), 2) for n in (10, 0, 3)] == [1024, 1, 8]
    assert len(traces) == 1


def test_the_mark_of_a_training_loop_reaches_the_compiler(monkeypatch):
    def loop(x):
        return x

    monkeypatch.setattr(jax, "jit", lambda fn, **options: options)
    assert tpusystem.jit(loop) == {}

    assert tpusystem.on_device_training_loop(loop) is loop
    assert tpusystem.jit(loop, compiler_options={"other": 1}) == {
        "compiler_options": {"xla_step_marker_location": "STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP", "other": 1}
    }


def test_run_on_device_runs_on_a_platform_that_is_present():
    result = tpusystem.run_on_device(jnp.add, "cpu", jnp.ones(()), 2)

    assert (result, result.devices()) == (3, {jax.devices("cpu")[0]})


@pytest.mark.parametrize("platform", ["tpu", "gpu"])
def test_run_on_device_lists_the_devices_present_when_the_platform_is_not(platform):
    with pytest.raises(RuntimeError, match=rf"no {platform} device. The devices present are \d+ cpu"):
        tpusystem.run_on_device(print, platform)


def test_cpus_are_no_accelerators():
    assert tpusystem.accelerator_devices() == []
    with pytest.raises(RuntimeError, match="No host has an accelerator"):
        tpusystem.first_host()
