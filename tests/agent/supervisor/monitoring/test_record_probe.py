"""What the real agent reports of a real program."""

import signal

import psutil
import pytest

from tpusystem.model.records import ProcessState
from tpusystem.model.reports import NoticeReason

pytestmark = pytest.mark.slow

STUCK = """
import ctypes, os, queue, threading, time
import jax

def next_batch():
    print("stuck", flush=True)
    {wait}

def chatter():
    while True:
        print("still here", flush=True)
        time.sleep(0.2)

threading.Thread(target=chatter, daemon=True).start()
train_step = jax.jit(lambda x: x + 1)
for _ in range(4):
    train_step(1.0)
next_batch()
"""
IN_PYTHON, HOLDING_THE_GIL = "queue.Queue().get()", "ctypes.PyDLL(None).sleep(600)"
ADDS = "import jax; print(jax.jit(lambda x: x + 1)(1), jax.jit(lambda x: x + 1)(2))"


@pytest.mark.parametrize(
    ("command", "warm", "wait"),
    [
        (("python", "train.py"), True, IN_PYTHON),
        (("python", "train.py"), True, HOLDING_THE_GIL),
        (("sh", "-c", "python train.py; true"), False, HOLDING_THE_GIL),
    ],
)
def test_a_stuck_program_is_placed_in_its_own_code(pod, command, warm, wait):
    pod.submit(*command, warm=warm, files={"train.py": STUCK.format(wait=wait)}, hang_seconds=2)

    record = pod.wait(lambda r: r.record and r.record.launches == 4 and r.record.overdue).record
    pod.stop(0)

    assert (record.place, record.holds_gil) == ("next_batch, train.py:7", wait == HOLDING_THE_GIL)
    assert "in chatter" in record.stack
    assert "tpusystem_agent" not in record.stack
    assert pod.result().report.record.place == record.place


@pytest.mark.parametrize(("wait", "is_busy"), [(IN_PYTHON, False), ("while True: pass", True)])
def test_a_program_that_computes_on_the_host_is_told_from_one_that_is_blocked(pod, wait, is_busy):
    pod.submit("python", "train.py", warm=True, files={"train.py": STUCK.format(wait=wait)}, hang_seconds=8)

    record = pod.wait(lambda r: r.record and r.record.launches == 4 and r.record.overdue).record
    pod.stop(0)
    pod.result()

    assert record.is_busy == is_busy


@pytest.mark.parametrize("python", ["PYTHONPATH=. python", "python -I"])
def test_a_python_without_the_hooks_is_not_taken_for_one_without_jax(pod, python):
    pod.submit("sh", "-c", f"{python} train.py", files={"train.py": STUCK.format(wait=IN_PYTHON)})

    report = pod.wait(lambda r: r.attempt and r.attempt.notices and r.record.state is ProcessState.UNRECORDED)
    pod.stop(0)
    pod.result()

    [notice] = report.attempt.notices
    assert notice.reason is NoticeReason.RECORDER_OFF and "PYTHONPATH=src:$PYTHONPATH" in notice.message


def test_a_thread_that_dies_is_noticed_and_fails_nothing(pod):
    program = "import threading; threading.Thread(target=lambda: 1 / 0, name='saver').start()"

    attempt = pod.run("python", "-c", program).report.attempt

    [notice] = attempt.notices
    assert (notice.reason, attempt.succeeded) == (NoticeReason.THREAD_DIED, True)
    assert notice.message.endswith("the thread saver: ZeroDivisionError: division by zero")


def test_a_run_can_turn_the_recorder_off(pod):
    result = pod.run("python", "main.py", files={"main.py": ADDS}, warm=True, env={"NO_FLIGHT_RECORDER": "1"})

    assert (result.out, result.report.record.state) == (["2 3"], ProcessState.UNRECORDED)
    assert "NO_FLIGHT_RECORDER is set" in result.report.attempt.notices[0].message


def test_a_jax_that_has_changed_costs_the_record_and_not_the_run(pod):
    change = "from tpusystem_agent.injected.jax_internals import launch_patches as p"
    change += "; p._describe = lambda *_: [].moved"

    result = pod.run("python", "main.py", files={"main.py": f"{change}; {ADDS}"}, warm=True)

    assert (result.out, result.report.record.state) == (["2 3"], ProcessState.UNRECORDED)
    assert result.report.attempt.notices[0].reason is NoticeReason.RECORDER_OFF


def test_a_container_that_dies_leaves_its_last_record(new_pod):
    pod = new_pod.start()
    pod.submit(
        "python", "train.py", warm=True, files={"train.py": STUCK.format(wait=IN_PYTHON)}, hang_seconds=1
    )
    first = pod.wait(lambda report: report.record and report.record.launches == 4 and report.record.place)

    container = [psutil.Process(pod.process.pid), *psutil.Process(pod.process.pid).children(recursive=True)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in container:
            process.send_signal(number)
    pod.process.wait()
    record = pod.start().wait(lambda report: report.boot != first.boot).record

    assert (record.state, record.launches, record.place) == (ProcessState.GONE, 4, "next_batch, train.py:7")


EXITS_AFTER_A_PAUSE = """
import time
import jax

jax.distributed.initialize()

def load_data():
    time.sleep(2)

train_step = jax.jit(lambda x: x + 1)
train_step(1.0).block_until_ready()
load_data()
train_step(1.0).block_until_ready()
raise SystemExit(3)
"""


def test_an_exit_is_not_placed_where_the_program_once_paused(pod):
    pod.submit("python", "train.py", files={"train.py": EXITS_AFTER_A_PAUSE})

    record = pod.result().report.record

    assert record.launches == 2
    assert "load_data" not in record.stack
