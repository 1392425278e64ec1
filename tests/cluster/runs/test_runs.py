import re
import signal
import time

import psutil
import pytest

from tests.cluster import replicas
from tests.cluster.tenant import condition, holds, until, workers

JOIN = """
import os, signal, sys, time
import jax
from jax.experimental.multihost_utils import sync_global_devices
jax.distributed.initialize()
sync_global_devices("joined")
me = jax.process_index()
# Gloo's threads write to stdout, in the middle of other lines.
say = lambda text: print(text, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def held(module_tenant):
    module_tenant.add_pool("v6e:2x4")
    module_tenant.system("held", "v6e")
    module_tenant.ready("held")
    pods = module_tenant.pod_uids("held")
    yield module_tenant
    # No program, however it ended, may have cost the system anything.
    assert "lastFailure" not in module_tenant.ready("held")
    assert module_tenant.pod_uids("held") == pods


@pytest.fixture(autouse=True)
def no_run_outlives_its_test(held):
    yield
    held.kubectl("delete", "tpuruns", "--all")


def warm(tenant, program, **spec):
    return tenant.run("held", program, start="Warm", **spec)


def shell(tenant, script, **spec):
    return tenant.run("held", command=["sh", "-c", script], **spec)


def test_a_warm_run_is_inside_the_verified_runtime_on_its_main_thread(held):
    program = """
import os, sys, threading
print("imported", "jax" in sys.modules, "main", threading.current_thread() is threading.main_thread())
import tpusystem
context = tpusystem.initialize()
print(__name__, sys.argv[1:], os.environ["GREETING"], "replicas", context.num_replicas)
"""
    files = {"pkg/__init__.py": "", "pkg/__main__.py": program}
    env = [{"name": "GREETING", "value": "$(HOME) `id`"}]
    run = held.run("held", command=["python", "-m", "pkg", "a b"], files=files, env=env, start="Warm")

    status = held.finished(run)

    assert status["phase"] == "Succeeded", status
    held.wait_for_output("held", f"[{run}/1 end]", 2)
    assert held.output("held").count(f"[{run}/1] imported True main True") == 2
    assert f"[{run}/1] __main__ ['a b'] $(HOME) `id` replicas 8" in held.output("held")


def test_a_warm_run_that_sets_a_flag_too_late_fails_and_is_not_tried_again(held):
    program = "import os, time\nos.environ['XLA_FLAGS'] = '--too-late'\ntime.sleep(600)"

    status = held.finished(warm(held, program))

    assert (status["phase"], status["failure"]["reason"]) == ("Failed", "StartFailed")
    assert "XLA_FLAGS" in status["failure"]["message"]


def test_runs_go_one_at_a_time_oldest_first_and_fresh_ones_skip_the_checks_between(held):
    held.ready("held")
    first = shell(held, "trap exit TERM; sleep 600 & wait", name="order-z")
    status = held.wait("held", lambda status: "activeRun" in status)
    assert status["activeRun"]["name"] == first and holds(status, "Ready") and holds(status, "Initialized")
    later = [shell(held, "echo ran $TPUSYSTEM_RUN_NAME on $TPU_WORKER_ID", name=f"order-{n}") for n in "yxw"]
    assert held.wait(later[-1], lambda status: status.get("reason"), "tpur")["reason"] == "Behind"

    held.kubectl("delete", "tpur", first)

    held.finished(later[-1])
    assert re.findall(r"ran (\S+) on 1", held.output("held")) == later
    # One check after the deleted run, three runs, and one check after the last.
    assert held.ready("held")["epoch"] == status["epoch"] + 5


@pytest.mark.parametrize(
    ("start", "culprit", "failing", "code", "signal_name", "words"),
    [
        ("Fresh", 1, "raise ValueError('my own mistake')", 1, None, "ValueError: my own mistake"),
        pytest.param("Fresh", 0, "sys.exit(7)", 7, None, "", marks=pytest.mark.long),
        ("Fresh", 1, "raise SystemExit(3)", 3, None, ""),
        ("Warm", 0, "jax.jit(lambda x: x @ x)(jax.numpy.ones((2, 3)))", 1, None, "dot_general"),
        pytest.param("Warm", 1, "raise SystemExit(3)", 3, None, "", marks=pytest.mark.long),
        ("Warm", 1, "os.kill(os.getpid(), signal.SIGSEGV)", 139, "SIGSEGV", ""),
        pytest.param("Warm", 1, "bytearray(1 << 60)", 1, None, "MemoryError", marks=pytest.mark.long),
    ],
)
def test_the_worker_whose_own_error_it_was_is_named(held, start, culprit, failing, code, signal_name, words):
    program = f"{JOIN}\nif me == {culprit}:\n    {failing}\nsync_global_devices('never')"

    status = held.finished(held.run("held", program, start=start))

    failure = status["failure"]
    assert (status["phase"], failure["reason"], failure["worker"]) == ("Failed", "ProgramFailed", culprit), (
        status
    )
    assert (failure["exitCode"], failure.get("signal")) == (code, signal_name)
    assert words in failure.get("output", "")
    assert holds(status, "Failed") and holds(status, "Stalled")


def test_a_command_that_does_not_exist(held):
    status = held.finished(held.run("held", command=["no-such-program"]))

    assert (status["reason"], status["exitCode"]) == ("StartFailed", 127)
    assert "no-such-program" in status["message"]


def test_restarts_are_spent_only_on_the_listed_exit_codes(held):
    policy = {"maxRestarts": 3, "restartOnExitCodes": [42]}
    mended = held.finished(shell(held, "[ $TPUSYSTEM_RUN_ATTEMPT = 2 ] || exit 42", **policy))
    other = held.finished(shell(held, "exit 1", **policy))
    spent = held.finished(shell(held, "exit 1", maxRestarts=1))

    assert (mended["phase"], mended["attempt"], mended["restarts"]) == ("Succeeded", 2, 1)
    assert (other["phase"], other["attempt"]) == ("Failed", 1)
    assert (spent["phase"], spent["attempt"]) == ("Failed", 2)


def test_cancelling_leaves_time_to_save_even_under_a_shell(held):
    program = """
import signal, sys, time
def save(*_):
    time.sleep(0.5)
    print("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
print("training")
time.sleep(600)
"""
    run = held.run("held", program, command=["sh", "-c", "python main.py; echo unreachable"])
    held.wait_for_output("held", f"[{run}/1] training", 2)

    held.edit(run, "tpur", cancel=True)

    assert held.finished(run)["phase"] == "Cancelled"
    held.wait_for_output("held", f"[{run}/1 end]", 2)
    assert held.output("held").count(f"[{run}/1] saved") == 2


@pytest.mark.parametrize("start", [pytest.param("Fresh", marks=pytest.mark.long), "Warm"])
def test_only_a_program_that_can_notice_sigterm_is_waited_for(held, start):
    asks = """
from jax.experimental.multihost_utils import reached_preemption_sync_point
step = 0
while not reached_preemption_sync_point(step := step + 1):
    say("under way") if step == 1 else sync_global_devices("step")
say("went on")
"""
    ignores = "say('under way')\ntime.sleep(600)"
    for program, printed in ((asks, 2), (ignores, 0)):
        run = held.run("held", JOIN + program, start=start)
        held.wait_for_output("held", f"[{run}/1 err] under way", 2)

        held.edit(run, "tpur", cancel=True)

        status = held.finished(run)
        assert status["phase"] == "Cancelled"
        # A program that is waited for in vain is killed at the end of its grace period, with these words.
        assert "may not have saved" not in status["message"]
        held.wait_for_output("held", f"[{run}/1 end]", 2)
        assert held.output("held").count(f"[{run}/1 err] went on") == printed


def start_stubborn_sleepers(tenant, **spec):
    """Returns the run, and a function that finds its processes, of which each host has two."""
    sleep = f"sleep {time.time_ns()}"

    def sleepers():
        return [one for one in psutil.process_iter(["cmdline"]) if one.info["cmdline"] == sleep.split()]

    return shell(tenant, f"trap '' TERM; (setsid {sleep} &); {sleep}", gracePeriodSeconds=1, **spec), sleepers


def test_a_stop_kills_the_whole_tree(held):
    run, sleepers = start_stubborn_sleepers(held)
    until(lambda: len(sleepers()) == 4)

    held.edit(run, "tpur", cancel=True)

    held.finished(run)
    assert sleepers() == []


def test_a_timeout_stops_the_run_and_the_ttl_removes_it(held):
    run, sleepers = start_stubborn_sleepers(held, timeoutSeconds=2, ttlSecondsAfterFinished=1)

    assert held.wait_for_event(run, "Failed")["message"] == "The run did not finish within 2 s."
    assert sleepers() == []
    until(lambda: not held.list("tpuruns"))


def test_a_silent_run_fails_with_its_stacks(held):
    # It does not join the other host, which would be silent too, for as long as that takes.
    program = "import time\ndef stuck_here():\n    time.sleep(600)\nstuck_here()"

    failure = held.finished(warm(held, program, stallTimeoutSeconds=2, gracePeriodSeconds=0))["failure"]

    assert failure["reason"] == "Stalled"
    [group] = failure["stacks"]
    assert group["workers"] == "0-1"
    assert "stuck_here" in group["stack"]


def test_a_package_installed_by_one_run_is_seen_by_the_next_warm_run(held):
    # Only an interpreter that starts after the folder exists will look in it.
    install = """
import pathlib, site
folder = pathlib.Path(site.getusersitepackages())
folder.mkdir(parents=True, exist_ok=True)
(folder / "installed_later.py").write_text("")
"""
    assert held.finished(warm(held, install))["phase"] == "Succeeded"

    assert held.finished(warm(held, "import installed_later"))["phase"] == "Succeeded"


def test_a_long_line_reaches_the_command_line_whole(held):
    run = held.run("held", "print('a€😀' * 400_000)")
    held.finished(run)

    assert "a€😀" * 400_000 in held.tpu("logs", run).stdout.splitlines()


def test_a_run_finds_nothing_that_the_last_one_left(held):
    left = "/dev/shm/batch /tmp/libtpu_lockfile"
    assert held.finished(shell(held, f"touch {left} && chmod a-w .", files={"stale": ""}))["exitCode"] == 0

    run = shell(held, f"echo found $(ls -d * {left} 2>/dev/null)", files={"own": ""})

    held.wait_for_output("held", f"[{run}/1 end]", 2)
    assert held.output("held").count(f"[{run}/1] found own\n") == 2


def test_an_operator_restart_neither_repeats_a_command_nor_loses_its_result(held):
    run = shell(held, "echo began; trap 'exit 5' USR1; sleep 600 & wait")
    held.wait_for_output("held", f"[{run}/1] began", 2)
    replicas.kill_leader(held.sandbox)
    pods = [worker["pod"] for worker in workers(held.status("held"))]
    [command] = [p for p in map(psutil.Process, held.pids(pods[1])) if p.name() == "sh"]
    leader = replicas.leader(held.sandbox)

    replicas.signal_operator(held.sandbox, leader, signal.SIGSTOP)
    command.send_signal(signal.SIGUSR1)
    held.wait_for_output("held", f"[{run}/1 end]")
    replicas.kill_leader(held.sandbox)

    status = held.finished(run)
    assert (status["attempt"], status["exitCode"], status["failure"]["worker"]) == (1, 5, 1)
    assert held.output("held").count(f"[{run}/1] began") == 2


def test_an_edit_waits_for_the_run_and_an_idle_system_sleeps_until_the_next(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("nap", topology="2x2")
    run = tenant.run("nap", command=["sh", "-c", "trap exit TERM; sleep 600 & wait"])
    tenant.wait("nap", lambda status: "activeRun" in status)
    pods = tenant.pod_uids("nap")

    tenant.edit("nap", image="newer", idleShutdownSeconds=0)
    assert tenant.wait("nap", lambda status: holds(status, "UpdatePending"))["activeRun"]["name"] == run
    assert tenant.pod_uids("nap") == pods
    tenant.edit(run, "tpur", cancel=True)

    asleep = tenant.wait("nap", lambda status: status["phase"] == "Shutdown")
    assert holds(asleep, "Ready") and condition(asleep, "Ready")["reason"] == "Idle"
    assert tenant.pods("nap") == []
    assert tenant.finished(tenant.run("nap", command=["true"]))["phase"] == "Succeeded"
    assert tenant.get("tpus", "nap")["metadata"]["generation"] == 2


def test_a_program_that_takes_its_container_down_with_its_memory_costs_the_system_nothing(tenant):
    tenant.add_pool("v5e:2x2", nodes=1)
    worker = {"name": "worker", "resources": {"limits": {"memory": "900Mi"}}}
    tenant.system("small", topology="2x2", template={"spec": {"containers": [worker]}})
    before = tenant.ready("small")

    status = tenant.finished(tenant.run("small", "import time\nhoard = b'x' * (1 << 30)\ntime.sleep(600)"))

    assert (status["phase"], status["reason"], status["interruptions"]) == ("Failed", "OutOfMemory", 0)
    after = tenant.ready("small", after_epoch=before["epoch"])
    assert "lastFailure" not in after
    assert workers(after)[0]["pod"] == workers(before)[0]["pod"]
