"""Programs that do not end when their work does, or that end long after their peers."""

import subprocess
import sys

import pytest

from tests.agent.supervisor.monitoring.exits.hosts import Host, outcome, run, submit

pytestmark = pytest.mark.slow

JOINED = """
import atexit, multiprocessing, os, queue, signal, threading, time
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tpusystem_agent.injected.exits import lingering
from tpusystem_agent.injected.jax_internals import exit_patches
lingering.NOTICE_SECONDS, lingering.PARKED_SECONDS, lingering.IDLE_SECONDS = 0, 2, {idle}
{before}
jax.distributed.initialize({options})
rows = NamedSharding(Mesh(np.array(jax.devices()), ("d",)), PartitionSpec("d"))
mean = jax.jit(lambda batch: batch.mean())

def step():
    float(mean(jax.make_array_from_process_local_data(rows, np.ones((1, 8), np.float32))))

def fill(batches=queue.Queue(2)):
    while True:
        batches.put(0)

def poll():
    while True:
        time.sleep(0.5)

step()
"""
COMMAND = sys.executable, "train.py"


def program(ending, idle=300, before="", options=""):
    return {"train.py": JOINED.format(idle=idle, before=before, options=options) + ending}


def notices(report):
    return " ".join(notice.message for notice in report.attempt.notices)


def test_a_thread_with_nothing_to_do_is_named_and_ended_and_the_exit_is_as_usual(hosts):
    ending = """
threading.Thread(target=fill, name="prefetch").start()
log = open(os.environ["TPUSYSTEM_OUTPUT_DIR"] + "/unclosed", "w")
log.write("last line")
atexit.register(print, "handler")
"""
    done = run(hosts, *COMMAND, files=program(ending), hang_seconds=600)

    assert done.status.phase == "Succeeded", done
    assert "ended the thread 'prefetch' (in fill, train.py:" in done.status.warning
    assert all("handler" in output for output in done.output)
    assert [file.read_text() for file in hosts[1].work.glob("**/unclosed")] == ["last line"]


def test_a_thread_that_is_still_saving_finishes_beside_one_that_never_would(hosts):
    ending = """
def save():
    for _ in range(70):
        with open("checkpoint", "ab") as file:
            file.write(bytes(1 << 16))
        time.sleep(0.1)
    print("saved")
threading.Thread(target=fill).start()
threading.Thread(target=save, name="saver").start()
"""
    submit(hosts[:1], *COMMAND, files=program(ending, idle=4))
    waiting = hosts[0].wait(lambda report: report.attempt.returned and "kept alive" in notices(report))
    done = outcome(hosts[:1])

    assert "'saver'" in notices(waiting) and "after 2 s" in notices(waiting)
    assert done.status.phase == "Succeeded" and "saved" in done.output[0], done


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("threading.Thread(target=poll, name='upload').start()", "the thread 'upload' (in poll, train.py:"),
        (
            "multiprocessing.get_context('fork').Process(target=poll, name='loader').start()",
            "the child process 'loader'",
        ),
        ("threading.Thread(target=lambda: (time.sleep(1), step(), fill()), name='t').start()", "thread 't'"),
    ],
    ids=["a thread", "a process", "the trainer itself"],
)
def test_ending_what_may_have_had_work_to_do_is_no_success(hosts, ending, words):
    done = run(hosts[:1], *COMMAND, files=program(ending, idle=4))

    assert (done.status.phase, done.status.reason) == ("Failed", "NeverExited"), done
    assert words in done.status.message and "still saving is incomplete" in done.status.message


def test_an_export_outlasts_the_time_for_which_jax_would_wait(hosts):
    """One second stands for JAX's default, unless the program has chosen it."""
    ending = "if jax.process_index() == 0: time.sleep(4); print('exported')"
    # The hosts may have another JAX than pytest.
    probe = "import inspect, jax; print(inspect.signature(jax.distributed.initialize))"
    can_choose = "shutdown_timeout_seconds" in subprocess.check_output(
        [sys.executable, "-c", probe], text=True
    )
    options = "shutdown_timeout_seconds=1" if can_choose else ""
    default = "exit_patches._JAXS_EXIT_BARRIER_SECONDS = 1"

    by_default = run(hosts, *COMMAND, files=program(ending, before=default, options=options))

    assert by_default.status.phase == "Succeeded" and "exported" in by_default.output[0], by_default
    if options:
        assert run(hosts, *COMMAND, files=program(ending, options=options)).status.phase != "Succeeded"


def test_a_program_that_outlasts_its_grace_period_is_said_to_be_killed_and_where(hosts):
    ending = """
signal.signal(signal.SIGTERM, lambda *_: None)
def evaluate():
    print("evaluating")
    while True:
        step()
evaluate()
"""
    submit(hosts[:1], "sh", "-c", "python train.py; true", files=program(ending))
    hosts[0].wait_for_output("evaluating")

    hosts[0].stop(2)

    said = notices(hosts[0].result().report)
    assert "its grace period of 2 s ended, and was killed in " in said
    assert "train.py:" in said and "may not have saved" in said


def test_a_program_that_stops_in_time_is_not(hosts):
    submit(hosts[:1], "sh", "-c", "echo working; exec sleep 600")
    hosts[0].wait_for_output("working")

    hosts[0].stop(600)

    assert not notices(hosts[0].result().report)


def test_a_failure_is_told_while_its_wrapper_goes_on_and_counts_when_that_is_stopped(hosts):
    submit(hosts[:1], "sh", "-c", "python train.py; sleep 600", files=program("{}['labels']"))
    hosts[0].wait(lambda report: "went on after train.py exited with code 1: KeyError" in notices(report))

    hosts[0].stop(600)

    assert "KeyError: 'labels'" in hosts[0].result().report.fault.message


def test_a_jax_process_that_rests_in_the_background_is_no_success(tmp_path):
    impatient = (
        "from tpusystem_agent.supervisor.monitoring.exits import background\nbackground.JAX_IDLE_SECONDS = 2"
    )
    with Host(tmp_path) as host:
        host.start(before_main=impatient)
        done = run([host], "sh", "-c", "python train.py &", files=program("poll()"))

    assert done.status.phase == "Failed", done
    assert "ended train.py, which its command left in the background" in done.status.message


@pytest.mark.parametrize(("name", "saved"), [("state.npz", True), ("train.log", False)])
def test_a_failed_attempt_says_whether_it_has_saved_anything(hosts, name, saved):
    submit(hosts[:1], "sh", "-c", f"echo 1 > $TPUSYSTEM_OUTPUT_DIR/{name}; exit 1")

    assert hosts[0].result().report.attempt.saved is saved


def test_a_checkpoint_of_orbaxs_counts_wherever_it_went(hosts, tmp_path):
    ending = f"""
import orbax.checkpoint as ocp
with ocp.StandardCheckpointer() as checkpointer:
    checkpointer.save("{tmp_path}/step", {{"weights": np.ones(3)}})
raise SystemExit(1)
"""
    submit(hosts[:1], *COMMAND, files=program(ending))

    result = hosts[0].result()
    assert result.report.attempt.saved, result.err
