import signal

import pytest

from tpusystem.model.reports import Evidence, Reason
from tpusystem_agent.failures.diagnosis import of_exit, of_runtime_error
from tpusystem_agent.failures.stack_text import tidy

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n'
OPENING = "RuntimeError: Unable to initialize backend 'tpu': "
GLOO = "jax.errors.JaxRuntimeError: UNKNOWN: Gloo all-reduce failed: OperatorConnection closed by peer"


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (OPENING + "ABORTED: The TPU is already in use by process with pid 7", Reason.DEVICE_BUSY),
        (OPENING + "open(/dev/vfio/0): Device or resource busy", Reason.DEVICE_BUSY),
        (OPENING + "No jellyfish device found", Reason.NO_DEVICES),
        (OPENING + "Failed to discover ICI network topology", Reason.PEER_LOST),
        (
            "[gloo/transport/tcp/device.cc:99] Unable to find address for: own-name",
            Reason.INITIALIZATION_FAILED,
        ),
        ("ValueError: something new", Reason.INITIALIZATION_FAILED),
    ],
)
def test_errors_while_opening(error, reason):
    assert of_runtime_error(error).reason is reason


@pytest.mark.parametrize(
    ("status", "output", "reason", "evidence"),
    [
        (1, TRACEBACK + GLOO, Reason.PEER_LOST, Evidence.VICTIM),
        (
            -signal.SIGABRT,
            "the JAX distributed service detected fatal errors",
            Reason.PEER_LOST,
            Evidence.VICTIM,
        ),
        (-signal.SIGKILL, "", Reason.RUNTIME_CRASHED, Evidence.OUTSIDE),
        (1, TRACEBACK + OPENING + "The TPU is already in use", Reason.DEVICE_BUSY, Evidence.OWN),
        (1, TRACEBACK + "OSError: Address already in use", Reason.PROGRAM_FAILED, Evidence.OWN),
        (1, TRACEBACK + "ConnectionResetError: reset by peer", Reason.PROGRAM_FAILED, Evidence.OWN),
        (1, f"{GLOO}\n{TRACEBACK}KeyError: 'mine'", Reason.PROGRAM_FAILED, Evidence.OWN),
        (3, "[Gloo] Rank 0 is connected to 3 peer ranks.", Reason.PROGRAM_FAILED, Evidence.OWN),
        (3, "INFO: Connected to the coordination service", Reason.PROGRAM_FAILED, Evidence.OWN),
    ],
)
def test_a_programs_own_error_is_told_from_an_echo_and_from_the_infrastructure(
    status, output, reason, evidence
):
    fault = of_exit(status, output, is_program=True, out_of_memory=False)

    assert (fault.reason, fault.evidence) == (reason, evidence)


def test_an_uncaught_exception_is_quoted():
    fault = of_exit(1, TRACEBACK + "    1 / 0\nZeroDivisionError: division by zero\n", True, False)

    assert fault.message == "exited with code 1: ZeroDivisionError: division by zero"


def test_a_kill_for_memory_is_the_programs_own():
    fault = of_exit(-signal.SIGKILL, "", is_program=True, out_of_memory=True)

    assert (fault.reason, fault.exit_code, fault.signal) == (Reason.OUT_OF_MEMORY, 137, "SIGKILL")


def test_stacks_from_one_place_read_the_same():
    def dump(first, second):
        return (
            f'Thread 0x{first} (most recent call first):\n  File "loader.py", line 2 in load\n\n'
            f'Current thread 0x{second} (most recent call first):\n  File "train.py", line 9 in step\n'
        )

    assert tidy(dump("7f01", "7f02")) == tidy(dump("7fa0", "7fb0"))
    assert tidy(dump("7f01", "7f02")).startswith('Main thread:\n  File "train.py"')


@pytest.mark.parametrize("status", [1, 2])
@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("jax.errors.JaxRuntimeError: UNKNOWN: Gloo all-reduce failed", Reason.PEER_LOST),
        ("jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory", Reason.PROGRAM_FAILED),
        ("TimeoutError: our own Barrier timed out", Reason.PROGRAM_FAILED),
    ],
)
def test_a_wrapped_error_before_os_exit_is_judged_by_its_cause(status, cause, reason):
    traceback = 'Traceback (most recent call last):\n  File "train.py", line 3, in step\n'
    chained = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    output = f"{traceback}{cause}{chained}{traceback}RuntimeError: The step failed.\n"

    assert of_exit(status, output, is_program=True, out_of_memory=False).reason is reason
