"""The recorder and the profiler in real JAX. `make test-jax` runs these on the oldest and the newest."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.agent.hosts import epoch_folder, notices_in, run_on_hosts
from tests.cluster.tenant import until
from tests.environments import ROOT, run
from tpusystem_agent.ipc.environment import EPOCH_DIR

pytestmark = pytest.mark.slow

WAYS = ("jit", "custom", "ahead of time", "eager", "donating", "effects", "pmap", "large", "debug_nans")

TRACES_ITSELF = """
import glob, json, socket, sys
from tpusystem_agent.injected import hooks
hooks.install()
import jax

jax.devices()
peer = socket.socket(socket.AF_UNIX)
peer.connect(*glob.glob(f"{sys.argv[1]}/*.sock"))
peer.sendall(b"profile\\n")
answers = peer.makefile("rb")
answers.readline()
peer.sendall(b'{"seconds": 0.1}\\n')
print(b"/host:CPU" in answers.read(json.loads(answers.readline())["size"]))
with jax.profiler.trace(sys.argv[1]):
    pass
"""


QUEUES_STEPS = """
import json, os, pathlib, time
from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring import record_reader
record_reader.prepare(folder := pathlib.Path(os.environ[EPOCH_DIR]))
hooks.install()
import jax, jax.numpy as jnp

def train_step(state):
    weights = jax.lax.fori_loop(0, 150, lambda _, w: jnp.tanh(w @ w), state["weights"])
    return {"step": state["step"] + 1, "weights": weights}, weights.mean()

# On CPUs, older releases wait for an input to be ready before they donate it.
step = jax.jit(train_step, donate_argnums=0 if jax.__version_info__ >= (0, 10) else ())
state = {"step": jnp.array(0), "weights": jnp.eye(400)}
state, loss = jax.block_until_ready(step(state))
started = time.monotonic()
for _ in range(12):
    state, loss = step(state)
queued = time.monotonic()
loss.block_until_ready()
ended = time.monotonic()
record = record_reader.RecordReader(folder, None, lambda: ended).read([os.getpid()])
print(json.dumps([queued - started, ended - started, record.step_seconds, record.quiet_seconds]))
"""

ON_AN_UNKNOWN_JAX = """
import os, pathlib
from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.injected.jax_internals import {patches}
from tpusystem_agent.supervisor.monitoring import record_reader
record_reader.prepare(folder := pathlib.Path(os.environ[EPOCH_DIR]))
hooks.install()
{patches}.install = lambda feature: feature.wrap("jax:moved", print)
# As in an interpreter that waits for a Primed run.
name = os.environ.pop("TPUSYSTEM_RUN_NAME")
import jax
os.environ["TPUSYSTEM_RUN_NAME"] = name
print(jax.jit(lambda x: x + 1)(1), record_reader.RecordReader(folder, None).read([]).state.value)
"""


def last_words(hosts):
    assert not any(host.returncode for host in hosts), [host.stderr for host in hosts]
    return [json.loads(host.stdout.splitlines()[-1]) for host in hosts]


def test_every_launch_is_counted_once_and_the_program_notices_nothing(tmp_path):
    variables = {
        "PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}",
        "JAX_NUM_CPU_DEVICES": "2",
        "TPUSYSTEM_RUN_NAME": "train",
        EPOCH_DIR: str(tmp_path),
    }

    done = run(sys.executable, Path(__file__).with_name("launching.py"), env=os.environ | variables)

    assert json.loads(done.stdout.splitlines()[-1]) == dict.fromkeys(WAYS, 3) | {
        "state": "Alive",
        "tree": "PyTreeDef({'rest': (None, [*]), 'sum': *})",
        "last": "nested(float32[2,4])",
        "custom node": [8, "kept"],
        "value": 24,
        "compiling": True,
        "compiled for long": True,
        "large is freed": True,
        "nan raises": True,
    }


def test_everyday_jax_leaves_the_recorder_on_and_computes_what_it_does_without(tmp_path):
    program = Path(__file__).with_name("everyday.py")

    [recorded] = last_words(run_on_hosts(1, tmp_path / "recorded", sys.executable, program))
    [bare] = last_words(run_on_hosts(1, tmp_path / "bare", sys.executable, program, "bare"))

    assert recorded["turned off by"] is None, notices_in(epoch_folder(tmp_path / "recorded", 0))[
        "RecorderOff"
    ]
    assert recorded["results"] == bare["results"]
    assert recorded["launches"] > 2 * len(recorded["results"]) and not bare["launches"]


def test_everyday_jax_on_two_hosts_leaves_both_recorders_on_and_in_step(tmp_path):
    first, second = last_words(
        run_on_hosts(2, tmp_path, sys.executable, Path(__file__).with_name("everyday.py"))
    )

    assert (first["turned off by"], second["turned off by"]) == (None, None)
    assert first["launches"] == second["launches"] > 0


def test_queued_steps_that_donate_their_state_are_timed_as_they_finish(tmp_path):
    tries = []

    def are_timed_as_they_finish():
        (folder := tmp_path / str(len(tries))).mkdir()
        tries.extend(last_words(run_on_hosts(1, folder, sys.executable, "-c", QUEUES_STEPS)))
        queueing, whole, step, quiet = tries[-1]
        # By their launches alone, a step would be `queueing / 12`, and the host quiet for all the rest.
        return queueing < whole / 4 and (step or 0) > whole / 12 / 4 and quiet < whole * 3 / 4

    # Load can spoil a try, by holding up the launches or the recorder's thread, but cannot make one pass.
    until(are_timed_as_they_finish, lambda: tries)


@pytest.mark.parametrize("patches", ["launch_patches", "coordination_patches"])
def test_on_an_unknown_jax_the_recorder_says_that_it_is_off(tmp_path, patches):
    [host] = run_on_hosts(1, tmp_path, sys.executable, "-c", ON_AN_UNKNOWN_JAX.format(patches=patches))

    assert host.stdout == "2 Unrecorded\n", host.stderr
    assert "it does not know JAX" in notices_in(epoch_folder(tmp_path, 0))["RecorderOff"]


def test_a_process_gives_a_trace_and_can_then_take_its_own(tmp_path_factory):
    # A socket's path must be short.
    folder = tmp_path_factory.mktemp("p")
    variables = {"PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}", EPOCH_DIR: str(folder)}

    done = run(sys.executable, "-c", TRACES_ITSELF, folder, env=os.environ | variables)

    assert done.stdout == "True\n" and list(folder.rglob("*.xplane.pb"))
