import json
import re
import subprocess

import pytest

from tests.cluster.tenant import holds, until, workers
from tests.conformance.clusters import SYSTEM
from tests.environments import ROOT

ALL_REDUCE = (ROOT / "examples/unmodified/all_reduce.py").read_text()
_IMPORTS, _JOINING, _REST = ALL_REDUCE.partition("jax.distributed.initialize()")
FINDS_ALL_READY = f"""{_IMPORTS}
assert "primed.interpreter" in open("/proc/self/cmdline").read(), "not primed"
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
{_JOINING}{_REST}
assert "/jax/compilation_cache/cache_hits" in events, "compiled again"
"""
WAITS_IN_ITS_FIRST_ATTEMPT = """
import os, signal, sys, time

def save(*_):
    time.sleep(2)
    print("saved", os.environ["TPUSYSTEM_RUN_NAME"], flush=True)
    sys.exit(0)

signal.signal(signal.SIGTERM, save)
print("waiting", os.environ["TPUSYSTEM_RUN_NAME"], flush=True)
time.sleep(3600 if os.environ["TPUSYSTEM_RUN_ATTEMPT"] == "1" else 0)
"""
ON_THE_LAST_WORKER = """
import os, time

kept = []
while int(os.environ["TPUSYSTEM_RANK"]) == int(os.environ["TPUSYSTEM_WORLD_SIZE"]) - 1 and len(kept) < {most}:
    {step}
    time.sleep(0.02)
time.sleep(3600)
"""


def hosts(tenant):
    return len(workers(tenant.status(SYSTEM)))


def start_waiting(tenant, **spec):
    run = tenant.run(SYSTEM, WAITS_IN_ITS_FIRST_ATTEMPT, **spec)
    tenant.wait_for_output(SYSTEM, f"waiting {run}", hosts(tenant))
    return run


def test_the_slice_is_verified_and_says_whether_it_is_simulated(tenant):
    status = tenant.status(SYSTEM)

    assert holds(status, "Healthy")
    assert sorted(worker["processIndex"] for worker in workers(status)) == list(range(hosts(tenant)))
    assert {check["passed"] for check in status["checks"]} == {True}
    assert ("simulated" in tenant.tpu("status", SYSTEM).stdout) == bool(status.get("simulated"))


@pytest.mark.parametrize("start", ["Warm", "Fresh", "Primed"])
def test_a_plain_jax_program_runs_on_the_same_pods(tenant, start):
    pods = tenant.pod_uids(SYSTEM)

    status = tenant.finished(run := tenant.run(SYSTEM, ALL_REDUCE, start=start))

    assert (status["phase"], status["attempt"], status["exitCode"]) == ("Succeeded", 1, 0), status
    assert holds(status, "Complete") and not holds(status, "Reconciling")
    tenant.wait_for_output(SYSTEM, f"[{run}/1 end]", hosts(tenant))
    assert status["progress"]["launches"] > 0
    assert tenant.pod_uids(SYSTEM) == pods


def test_the_next_primed_run_finds_its_packages_imported_and_its_code_compiled(tenant):
    runs = (tenant.run(SYSTEM, program, start="Primed") for program in (ALL_REDUCE, FINDS_ALL_READY))

    assert [tenant.finished(run).get("failure") for run in runs] == [None, None]


def test_a_program_can_hold_a_connection_to_each_host_of_the_largest_system(tenant):
    program = "import socket; held = [socket.socket() for _ in range(4096)]"

    assert tenant.finished(tenant.run(SYSTEM, program))["phase"] == "Succeeded"


def test_logs_are_followed_and_read_again_with_the_exit_code(tenant, tmp_path):
    (tmp_path / "main.py").write_text(
        "import sys; print('result é'); print('oh', file=sys.stderr); sys.exit(7)"
    )

    followed = tenant.tpu("run", SYSTEM, "--name=said", "--", "python", "main.py", cwd=tmp_path, check=False)
    again = tenant.tpu("logs", "said", check=False)

    assert (followed.returncode, followed.stdout, again.stdout) == (7, "result é\n", "result é\n")
    assert "oh" in followed.stderr.splitlines()
    assert "missing" not in followed.stderr + again.stderr


def test_a_cancelled_run_has_its_grace_period(tenant):
    run = start_waiting(tenant, gracePeriodSeconds=120)

    tenant.edit(run, "tpur", cancel=True)

    assert tenant.finished(run)["phase"] == "Cancelled"
    tenant.wait_for_output(SYSTEM, f"saved {run}", hosts(tenant))


def test_the_log_is_whole_whatever_the_kubelet_rotates(tenant, tmp_path):
    lines, pods = 300_000, tenant.pod_uids(SYSTEM)
    (tmp_path / "main.py").write_text(
        "import os, sys\n"
        f"count = {lines} if os.environ['TPUSYSTEM_RANK'] == '0' else 0\n"
        "for first in range(0, count, 1000):\n"
        "    sys.stdout.write(''.join(f'{n:060}\\n' for n in range(first, first + 1000)))\n"
    )
    command = tenant.tpu_command("run", SYSTEM, "--name=loud", "--workers=0", "--", "python", "main.py")
    options = {"cwd": tmp_path, "env": tenant.sandbox.environment(), "text": True}

    def is_rotated():
        log = ["logs", workers(tenant.status(SYSTEM))[0]["pod"], "--limit-bytes=1000000"]
        return "[loud/1 begin" not in tenant.kubectl(*log).stdout

    # Nobody reads the follower's output until the kubelet has rotated the log under it.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as follower:
        until(lambda: tenant.list("tpuruns"), patience=tenant.patience)
        tenant.finished("loud")
        until(is_rotated, patience=tenant.patience)
        followed, warnings = follower.communicate()
    again = tenant.tpu("logs", "loud", "--workers=0")

    without_exec = tenant.tpu(
        "logs", "loud", "--workers=0", "--kubeconfig", tenant.kubeconfig_for(tmp_path, "view")
    )

    def numbers(text):
        return [int(number) for number in re.findall(r"\d{60}", text)]

    assert tenant.pod_uids(SYSTEM) == pods
    assert numbers(followed) == numbers(again.stdout) == list(range(lines))
    assert "Warning" not in warnings + again.stderr
    part = numbers(without_exec.stdout)
    assert (part[0], part[-1], part) == (0, lines - 1, sorted(set(part)))
    assert re.search("missing|left out", without_exec.stderr)


@pytest.mark.parametrize("reason", [pytest.param("PodDeleted", marks=pytest.mark.long), "PodEvicted"])
def test_a_run_starts_again_when_a_pod_is_taken_away(tenant, reason):
    run = start_waiting(tenant)
    victim = workers(tenant.status(SYSTEM))[-1]

    if reason == "PodDeleted":
        tenant.kubectl("delete", "pod", victim["pod"], "--wait=false")
    else:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": victim["pod"]}}
        path = f"/api/v1/namespaces/{tenant.namespace}/pods/{victim['pod']}/eviction"
        tenant.kubectl("create", f"--raw={path}", "-f", "-", input=json.dumps(eviction))
    status = tenant.finished(run)

    assert (status["phase"], status["attempt"], status["interruptions"]) == ("Succeeded", 2, 1)
    assert (status["failure"]["reason"], status["failure"]["pod"]) == (reason, victim["pod"])


@pytest.fixture
def discarding_outputs(tenant):
    """Otherwise a pod stays, for what its program may have written before the container ended."""
    tenant.edit(SYSTEM, discardOutputs=True)
    yield
    tenant.edit(SYSTEM, discardOutputs=None)


@pytest.mark.usefixtures("discarding_outputs")
def test_a_run_that_keeps_running_out_of_memory_does_not_wait_for_the_kubelet(tenant):
    program = ON_THE_LAST_WORKER.format(most=4096, step="kept.append(b'x' * (32 << 20))")

    status = tenant.finished(tenant.run(SYSTEM, program, maxRestarts=2))

    assert (status["reason"], status["restarts"], status["interruptions"]) == ("OutOfMemory", 2, 0), status
    assert status["failure"]["worker"] == hosts(tenant) - 1
    tenant.ready(SYSTEM)
    assert max(pod["status"]["containerStatuses"][0]["restartCount"] for pod in tenant.pods(SYSTEM)) <= 1


def test_a_run_that_fills_its_disk_has_failed_by_itself(tenant):
    before = tenant.status(SYSTEM).get("lastFailure")
    program = ON_THE_LAST_WORKER.format(
        most=40, step="kept.append(open(f'{len(kept)}', 'wb').write(bytes(10 << 20)))"
    )

    status = tenant.finished(tenant.run(SYSTEM, program))

    assert (status["reason"], status["attempt"]) == ("OutOfDisk", 1), status
    assert "ephemeral local storage usage exceeds the total limit of containers 300Mi" in status["message"]
    assert tenant.ready(SYSTEM).get("lastFailure") == before


def test_a_run_outlives_the_operator_whose_successor_starts_at_the_first_try(tenant):
    def operators():
        selector = "app.kubernetes.io/name=tpusystem,!tpusystem.dev/system"
        return [
            pod
            for pod in tenant.list("pods", "-A", "-l", selector)
            if "deletionTimestamp" not in pod["metadata"]
        ]

    run, before = start_waiting(tenant), operators()
    namespace = before[0]["metadata"]["namespace"]
    leaders = {lease["spec"].get("holderIdentity") for lease in tenant.list("leases", "-n", namespace)}
    [leader] = (pod for pod in before if pod["metadata"]["name"] in leaders)

    tenant.kubectl("delete", "pod", "-n", namespace, leader["metadata"]["name"])
    tenant.edit(run, "tpur", cancel=True)
    status = tenant.finished(run)

    def ready_successor():
        known = {pod["metadata"]["uid"] for pod in before}
        return [
            pod
            for pod in operators()
            if pod["metadata"]["uid"] not in known and holds(pod["status"], "Ready")
        ]

    [successor] = until(ready_successor, patience=tenant.patience)
    assert (status["phase"], status["attempt"]) == ("Cancelled", 1)
    assert successor["status"]["containerStatuses"][0]["restartCount"] == 0


def test_the_slice_is_opened_again_in_place_and_then_shut_down(tenant):
    pods, epoch = tenant.pod_uids(SYSTEM), tenant.status(SYSTEM)["epoch"]

    tenant.edit(SYSTEM, initializeToken="again")
    tenant.ready(SYSTEM, after_epoch=epoch)
    assert tenant.pod_uids(SYSTEM) == pods

    tenant.edit(SYSTEM, state="Shutdown")
    tenant.wait(SYSTEM, lambda status: status["phase"] == "Shutdown")
    assert not tenant.pods(SYSTEM)
