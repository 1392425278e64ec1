"""Programs that know nothing of the count, under the real agent."""

import pytest

from tests.agent.pod import Pod

pytestmark = pytest.mark.slow

START = """
import os, time
import jax, jax.numpy as jnp, orbax.checkpoint as ocp
import tpusystem
output, step = os.environ["TPUSYSTEM_OUTPUT_DIR"], jax.jit(lambda w: w + 1)
state = step(jnp.zeros(3))
"""
# The delay is Orbax's own time, in a save that the program waits for.
PLAIN_ORBAX = """
slow = ocp.AsyncOptions(post_finalization_callback=lambda: time.sleep(1))
options = ocp.CheckpointManagerOptions(async_options=slow)
with ocp.CheckpointManager(output + "/ckpt", options=options) as manager:
    state = step(step(state))
    manager.save(20, args=ocp.args.StandardSave({"w": state}))
    manager.wait_until_finished()
    state = step(state)
    manager.restore(20, args=ocp.args.StandardRestore({"w": state}))
"""
LIBRARY = """
from tpusystem.program.checkpointing import pace
pace._GROWTH = 0
os.environ["TPUSYSTEM_LOCAL_CHECKPOINT_BYTES"] = "{room}"
with tpusystem.checkpoints() as checkpoints:
    checkpoints.restore(state)
    checkpoints.save(1, state := step(state))
    checkpoints._memory.wait()
    checkpoints.save(2, step(state))
    checkpoints._memory.wait()
    raise SystemExit(1)
"""


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pod")
    (folder / "memory").mkdir()
    with Pod(folder, TPUSYSTEM_LOCAL_CHECKPOINT_DIR=str(folder / "memory")) as pod:
        yield pod.start()


def run(pod, program):
    return pod.run("python", "main.py", files={"main.py": program})


def test_plain_orbax_gives_the_step_the_launch_and_the_time_blocked(pod):
    result = run(pod, START + PLAIN_ORBAX)

    training = result.report.training
    assert (result.exit_code, result.report.attempt.notices) == (0, ()), result.err
    assert (training.checkpoint.step, training.checkpoint.in_memory, training.restored) == (20, False, (20,))
    assert training.checkpoint.launch == result.report.record.launches - 1
    assert training.can_save and 1 <= training.blocked_seconds < result.report.record.seconds


@pytest.mark.parametrize(("room", "newest"), [(10**6, (2, True)), (1, (1, False))])
def test_the_library_tells_of_memory_of_storage_and_of_a_full_folder(pod, room, newest):
    result = run(pod, START + LIBRARY.format(room=room))

    training, notices = result.report.training, result.report.attempt.notices
    assert (training.checkpoint.step, training.checkpoint.in_memory) == newest, result.err
    assert training.stored.step == 1
    assert training.restored == (0,) and training.blocked_seconds > 0
    assert [notice.reason for notice in notices] == ["CheckpointNotSaved"] * (room == 1)


def test_the_librarys_own_collectives_are_not_taken_for_the_step(pod):
    program = """
from tpusystem.program.checkpointing import peers
gather = jax.jit(peers._unchanged)
for _ in range(30):
    gather(state).block_until_ready()
state = step(step(state))
"""

    record = run(pod, START + program).report.record

    assert record.launches > 30 and record.program == "<lambda>"


@pytest.mark.parametrize(("second", "marks"), [(7, [3, 7]), (2, [None, None])])
def test_a_reported_step_counts_unless_it_goes_back(pod, second, marks):
    program = f"""
import os, time, tpusystem
tpusystem.report(step=3)
while not os.path.exists("go"):
    time.sleep(0.05)
tpusystem.report(step={second}.0)
"""
    pod.submit("python", "main.py", files={"main.py": program})
    pod.wait(lambda report: report.numbers)
    (pod.work / "files/go").touch()

    training = pod.result().report.training

    assert [mark and mark.step for mark in (training.first_report, training.last_report)] == marks
