"""Real JAX on four hosts, one of which goes wrong in the middle of training."""

import json
from pathlib import Path

import pytest

from tests.cluster.tenant import until, workers

NAME = "watched"
PROGRAM = Path(__file__).with_name("misbehaving.py")


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool("v5p:2x2x4")
    module_tenant.system(NAME, "v5p", "2x2x4")
    return module_tenant


@pytest.fixture
def odd(held):
    """Process 2's worker."""
    return next(worker for worker in workers(held.ready(NAME)) if worker["processIndex"] == 2)


def start(tenant, mishap, **spec):
    spec = {"start": "Warm", "maxInterruptions": 0, "command": ["python", "main.py", mishap]} | spec
    return tenant.run(NAME, PROGRAM.read_text(), **spec)


def ask(tenant, command, run):
    return json.loads(tenant.tpu(command, run, "-o", "json", check=False).stdout)


def line_of(text):
    return next(number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if text in line)


def test_why_and_top_name_a_stuck_host_while_the_run_goes_on(held, odd):
    run = start(held, "stuck")

    answer = until(lambda: (found := ask(held, "why", run)).get("launch") == 5 and found)
    rows = ask(held, "top", run)["workers"]
    held.edit(run, "tpur", cancel=True)

    assert (answer["reason"], [one["node"] for one in answer["culprits"]]) == ("HostStuck", [odd["node"]])
    assert answer["place"] == f"next_batch, main.py:{line_of('Queue().get')}"
    assert [row["readings"]["launches"] for row in rows] == [4, 5, 5, 5]
    assert rows[0]["readings"]["memoryBytes"] > 0
    assert "hbmBytes" not in rows[0]["readings"]
    assert held.finished(run)["phase"] == "Cancelled"


def test_the_hang_timeout_ends_a_fresh_run_under_a_shell(held, odd):
    command = ["sh", "-c", "python main.py gil; echo done"]
    run = held.run(
        NAME,
        PROGRAM.read_text(),
        command=command,
        hangTimeoutSeconds=10,
        maxInterruptions=0,
        gracePeriodSeconds=0,
    )

    status = held.finished(run)

    failure = status["failure"]
    assert (failure["reason"], failure["node"], failure["launch"]) == ("HostStuck", odd["node"], 5)
    assert f"main.py:{line_of('PyDLL')}, in native code that holds Python's GIL" in failure["message"]
    assert status["progress"]["program"] == "train_step"
    assert status["time"]["lost"] >= 10


@pytest.mark.parametrize(
    ("mishap", "reason", "words"),
    [
        ("shapes", "ProgramsDiverged", "launched train_step(float32[16,4096])"),
        ("leaves", "HostLeft", "left after launch 4"),
        ("wrapped", "ProgramFailed", "exited with code 42"),
        pytest.param("logged", "ProgramFailed", "exited with code 42", marks=pytest.mark.long),
        ("sounds-like-a-peer", "ProgramFailed", "ConnectionError"),
    ],
)
def test_the_culprit_is_named_and_the_failure_is_the_programs_own(held, odd, mishap, reason, words):
    status = held.finished(start(held, mishap, maxInterruptions=3))

    assert (status["failure"]["reason"], status["failure"].get("node")) == (reason, odd["node"]), status
    assert words in status["message"]
    assert (status["attempt"], status["interruptions"]) == (1, 0)


@pytest.mark.parametrize(
    ("mishap", "words"), [("alike", "failed alike"), ("loader", "a child process called")]
)
def test_what_goes_wrong_on_every_host_has_no_culprit(held, odd, mishap, words):
    status = held.finished(start(held, mishap))

    assert words in status["message"]
    assert "node" not in status["failure"]


def test_a_host_that_is_late_at_a_barrier_is_named_and_not_given_the_others_output(held, odd):
    status = held.finished(run := start(held, "barrier", maxInterruptions=3))

    failure, author = status["failure"], status["failure"]["outputFrom"]
    assert (failure["reason"], failure["node"], status["attempt"]) == ("HostStuck", odd["node"], 1)
    assert f"It is in next_batch, main.py:{line_of('Queue().get')}." in status["message"]
    assert author["node"] != odd["node"] and f"step 3 of worker {author['worker']}" in failure["output"]
    assert f"Worker {author['worker']} (pod {author['pod']}) ended with" in held.tpu("why", run).stdout


def test_a_checkpoint_with_no_storage_fails_at_once_and_names_the_fix(held, odd):
    status = held.finished(start(held, "saves", maxInterruptions=3))

    assert (status["phase"], status["attempt"]) == ("Failed", 1)
    assert all("kubectl tpu storage create" in status[field] for field in ("message", "warning"))


def test_the_attached_user_hears_of_a_thread_that_died_on_another_host(held, odd, tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM.read_text())

    done = held.tpu("run", NAME, "--warm", "--", "python", "main.py", "thread", cwd=tmp_path)

    told = " ".join(done.stderr.split())
    assert f"(node {odd['node']}) had an uncaught exception in the thread saver: FileNotFoundError" in told


def test_a_slow_host_is_named_and_a_fault_of_its_tpu_is_an_interruption(held, odd):
    run = start(held, "slow", maxInterruptions=1)
    event = held.wait_for_event(run, "SlowHost")
    assert f"(node {odd['node']}) is late for every step" in event["message"]

    held.sandbox.fault("tpu-fault", odd["node"])
    status = held.wait(run, lambda status: status["attempt"] == 2, kind="tpur")
    held.edit(run, "tpur", cancel=True)

    failure = status["failure"]
    assert (failure["reason"], failure["node"], status["interruptions"]) == ("TPUFault", odd["node"], 1)
    assert "SLICE_FAILURE_CHIP_DRIVER_ERROR" in failure["output"]
    assert odd["node"] in [entry["node"] for entry in held.status(NAME)["recovery"]["nodeFailures"]]
