import signal
from dataclasses import replace

import pytest

from tpusystem.model.reports import MESSAGE_LIMIT, OUTPUT_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.failures.diagnosis import of_exit, of_runtime_error
from tpusystem_agent.failures.libtpu.faults import explain
from tpusystem_agent.failures.libtpu.logs import LibtpuLogs

E = "E0511 18:18:50.796514 915 session_master.cc:505] "
CHIP = "Detected failure SLICE_FAILURE_CHIP_DRIVER_ERROR in session e6c8; Start failure handling"
NAMED = "Session master detected TPU session error from worker 10.0.0.7:8471. The reporting TPU chip"
LOST = "Session manager lost connection from worker with address {}. It has missed 3 health checks."
ANOMALOUS = "Terminating the libtpu controller process because an anomalous TPUworker process is detected"
INJECTED = f"{ANOMALOUS}: SLICE_FAILURE_SW_INJECT_ERROR"
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n    step()\n'
JAX_ERROR = f"{TRACEBACK}jax.errors.JaxRuntimeError: INTERNAL: "
OWN_ERROR = f"{TRACEBACK}KeyError: 'mine'\n"
BECAUSE = "\n\nThe above exception was the direct cause of the following exception:\n\n"
ABORT = -signal.SIGABRT


def exited(status=1, output=""):
    return of_exit(status, output, is_program=True, out_of_memory=False)


def test_a_silent_exit_is_explained_by_the_log_in_every_attempt(tmp_path):
    for attempt in range(2):
        logs = LibtpuLogs({"TPU_LOG_DIR": str(tmp_path)})
        clue = f"E0101 00:00:00.0 1 made_up.cc:1] core {attempt} stopped: THE CLUE{'!' * attempt}\n"
        (tmp_path / "tpu_driver.ERROR").write_text(clue)

        fault = explain(exited(1, "step 2\n"), logs.news(), True)

        assert (fault.reason, fault.evidence, fault.exit_code) == (Reason.TPU_FAULT, Evidence.OWN, 1)
        assert fault.message.startswith(f'exited with code 1 after libtpu logged an error: "core {attempt}')
        assert fault.output == f"step 2\nFrom libtpu's log:\n{clue}"


@pytest.mark.parametrize("in_log", [True, False], ids=["log", "output"])
@pytest.mark.parametrize(
    ("lines", "evidence", "address"),
    [
        ([CHIP, NAMED], Evidence.OWN, "10.0.0.7"),
        ([f"{ANOMALOUS}: SLICE_FAILURE_INIT_ERROR"], Evidence.OWN, None),
        ([NAMED], Evidence.VICTIM, "10.0.0.7"),
        ([LOST.format("10.0.0.9:8471")], Evidence.VICTIM, "10.0.0.9"),
        (["Detected failure SLICE_FAILURE_WORKER_UNAVAILABLE"], Evidence.VICTIM, None),
        ([ANOMALOUS], Evidence.VICTIM, None),
    ],
)
def test_the_end_of_a_session_is_a_tpu_fault(lines, evidence, address, in_log):
    text = "".join(f"{E}{line}\n" for line in lines)

    fault = explain(exited(ABORT, "" if in_log else text), text if in_log else "", True)

    assert (fault.reason, fault.evidence, fault.address) == (Reason.TPU_FAULT, evidence, address)
    assert (fault.exit_code, fault.signal) == (134, "SIGABRT")
    assert all(f'"{line}"' in fault.message and fault.output.count(line) == 1 for line in lines)


@pytest.mark.parametrize(
    ("target", "host"),
    [
        ("job-5-15.headless-svc:8471", "job-5-15.headless-svc"),
        ("dns:///job-0.svc.cluster.local.:8471", "job-0.svc.cluster.local"),
        ("dns:job-0:8471", "job-0"),
        ("ipv4:10.200.16.4:8471", "10.200.16.4"),
        ("10.200.16.4", "10.200.16.4"),
        ("[fd00::7]:8471", "fd00::7"),
        ("ipv6:[fd00::7]:8471", "fd00::7"),
        ("ipv6:%5Bfd00::7%5D:8471", "fd00::7"),
        ("fd00::7:8471", "fd00::7"),
        ("fd00::7", "fd00::7"),
        ("x" * 254 + ":8471", None),
        ("???", None),
    ],
)
def test_an_address_is_only_the_host(target, host):
    assert explain(exited(), E + LOST.format(target), True).address == host


@pytest.mark.parametrize(
    ("output", "log", "evidence"),
    [
        (JAX_ERROR + CHIP, "", Evidence.OWN),
        (JAX_ERROR + f"the slice failed\n{NAMED}", "", Evidence.VICTIM),
        (JAX_ERROR + CHIP + BECAUSE + OWN_ERROR, "", Evidence.OWN),
        (JAX_ERROR.partition("\n")[2] + CHIP, "", Evidence.OWN),
        (JAX_ERROR + "The program continuator has halted", E + NAMED, Evidence.VICTIM),
        ("Training failed.", E + CHIP, Evidence.OWN),
    ],
    ids=["raised", "second line", "wrapped", "cut off", "words in the log", "swallowed"],
)
def test_a_tpu_fault_can_end_in_python(output, log, evidence):
    fault = explain(exited(1, output), log, False)

    assert (fault.reason, fault.evidence) == (Reason.TPU_FAULT, evidence)


def test_the_runtime_can_report_one_while_it_is_checked():
    fault = explain(of_runtime_error(f"JaxRuntimeError: INTERNAL: {CHIP}"), "", False)

    assert (fault.reason, fault.exit_code) == (Reason.TPU_FAULT, None)
    assert fault.message.startswith("failed after libtpu reported a TPU failure")


@pytest.mark.parametrize(
    ("status", "output", "log", "native"),
    [
        (1, f"{E}{CHIP}\n{OWN_ERROR}", "", False),
        (1, f"{JAX_ERROR}{CHIP}\nretrying\n{OWN_ERROR}", "", False),
        (1, f"{TRACEBACK}ValueError: cannot parse {CHIP}", "", False),
        (3, f"looking for {CHIP}\n", "", False),
        (1, OWN_ERROR, E + NAMED, False),
        (1, f"{CHIP}\n{OWN_ERROR}", E + NAMED, True),
        (1, f"{TRACEBACK}jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: hbm", E + NAMED, False),
        (2, "", E + "something", False),
        (1, "", "", True),
        (1, "", "W" + E[1:] + "only a warning", True),
        (-signal.SIGSEGV, "", E + "RAW: Raising signal 11 with default behavior", True),
        (-signal.SIGTERM, "", E + "something", True),
        (128 + signal.SIGTERM, "Terminated", E + "something", True),
        (128 + signal.SIGKILL, "Killed", E + "something", True),
        (ABORT, "terminate called after throwing an instance of 'std::bad_alloc'", E + "something", True),
        (ABORT, "the JAX distributed service detected fatal errors", E + "something", True),
    ],
)
def test_other_failures_stay_what_they_were(status, output, log, native):
    before = exited(status, output)

    after = explain(before, log, native)

    assert replace(after, output=output) == before
    assert after.output.startswith(output)


def test_an_injected_error_stays_the_programs_failure():
    fault = explain(exited(ABORT), f"{E}{NAMED}\nF{E[1:]}{INJECTED}", True)

    assert (fault.reason, fault.evidence) == (Reason.PROGRAM_FAILED, Evidence.OWN)
    assert "proves no hardware fault" in fault.message and INJECTED in fault.message


@pytest.mark.parametrize(
    ("reason", "evidence"),
    [
        (Reason.RUNTIME_CRASHED, Evidence.OUTSIDE),
        (Reason.OUT_OF_MEMORY, Evidence.OWN),
        (Reason.START_FAILED, Evidence.OWN),
        (Reason.DEVICE_BUSY, Evidence.OWN),
        (Reason.NO_DEVICES, Evidence.OWN),
    ],
)
def test_a_known_cause_only_gains_the_quotation(reason, evidence):
    fault = Fault(reason, evidence, "failed")

    assert explain(fault, E + CHIP, True) == replace(fault, output=f"From libtpu's log:\n{E}{CHIP}\n")


def test_the_decisive_lines_outlast_a_flood_within_the_limits():
    log = "\n".join(E + line + "x" * 900 for line in [CHIP, NAMED, *map(str, range(12))])

    fault = explain(exited(1, "y" * OUTPUT_LIMIT), log, True)

    assert len(fault.message) <= MESSAGE_LIMIT and len(fault.output) == OUTPUT_LIMIT
    assert all(line in fault.message and line in fault.output for line in (CHIP, NAMED))


def test_the_decisive_words_of_a_long_line_reach_the_message():
    decisive = "SDC event :: OUTPUT data checksum does not match"

    fault = explain(of_runtime_error(f"JaxRuntimeError: INTERNAL: {'halted ' * 70}{decisive}"), "", False)

    assert (fault.reason, decisive in fault.message) == (Reason.TPU_FAULT, True)
