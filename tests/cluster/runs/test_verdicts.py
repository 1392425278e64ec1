"""What a run's status says when its program's end is not what its exit code says. Real JAX on two hosts."""

import pytest

NAME = "judged"
TRAINS = """
import os, pickle, queue, signal, threading, time
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.distributed.initialize()
rows = NamedSharding(Mesh(np.array(jax.devices()), ("d",)), PartitionSpec("d"))
mean = jax.jit(lambda batch: batch.mean())
def step():
    float(mean(jax.make_array_from_process_local_data(rows, np.ones((4, 8), np.float32))))
step()
"""


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool("v5e:2x4")
    module_tenant.system(NAME)
    return module_tenant


def test_a_crash_behind_a_pipe_fails_the_run_and_names_its_host(held):
    program = TRAINS + "assert os.environ['TPU_WORKER_ID'] == '0', 'a bad record'\nstep()"

    status = held.finished(held.run(NAME, program, command=["sh", "-c", "python main.py 2>&1 | tee log"]))

    assert (status["phase"], status["exitCode"], status["failure"]["worker"]) == ("Failed", 1, 1), status
    assert "AssertionError: a bad record" in status["message"]


def test_an_idle_thread_is_ended_and_no_hang_timeout_repeats_the_run(held):
    program = TRAINS + "threading.Thread(target=queue.Queue().get, name='prefetch').start()"

    status = held.finished(held.run(NAME, program, start="Warm", hangTimeoutSeconds=15))

    assert (status["phase"], status["attempt"]) == ("Succeeded", 1), status
    assert "ended the thread 'prefetch'" in status["warning"]


def test_a_cancel_says_where_the_program_was_killed(held):
    program = TRAINS + "signal.signal(signal.SIGTERM, print)\nprint('evaluating')\nwhile True: time.sleep(1)"
    run = held.run(NAME, program, start="Warm", gracePeriodSeconds=2)
    held.wait_for_output(NAME, f"[{run}/1] evaluating", 2)

    held.edit(run, "tpur", cancel=True)

    status = held.finished(run)
    assert "may not have saved" in status["message"]
    assert f"was killed in <module>, main.py:{len(program.splitlines())}" in status["warning"]


def test_a_checkpoint_that_a_kill_has_spoilt_is_tried_twice_and_why_gives_the_kill(held):
    program = """
path = os.environ["TPUSYSTEM_OUTPUT_DIR"] + "/state"
if os.path.exists(path):
    pickle.load(open(path, "rb"))
if os.environ["TPU_WORKER_ID"] == "1":
    open(path, "wb")
    os.kill(os.getpid(), signal.SIGKILL)
step()
"""
    run = held.run(NAME, TRAINS + program, start="Warm", maxRestarts=10)

    status = held.finished(run)

    assert (status["phase"], status["attempt"]) == ("Failed", 3), status
    why = " ".join(held.tpu("why", run, check=False).stdout.split())
    assert "EOFError" in why and "The first cause was RuntimeCrashed, in attempt 1" in why
