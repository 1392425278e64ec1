"""The stand-in kubelet and chips, driven by plain pods, Jobs and Deployments. Nothing here is a TPUSystem."""

import base64
import http.client
import json
import os
import signal
import ssl
from pathlib import Path

import psutil
import pytest

from tests.cluster.tenant import condition, holds, until
from tests.sandbox.signal_state import NO_SIGNALS, SHOW_SIGNALS, signals_in
from tpusystem_agent.failures.libtpu import words as libtpu_words
from tpusystem_sandbox import pki
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.network import KUBELET_PORT
from tpusystem_sandbox.sandbox import Sandbox

SLEEP = 'trap "echo term; exit 0" TERM; echo up; sleep 1000 & wait'


@pytest.fixture
def tenant(module_tenant):
    return module_tenant


def shell(script, name="main", **fields):
    return {"name": name, "image": "any", "command": ["sh", "-c", script], **fields}


def python(program, **fields):
    return {"name": "main", "image": "any", "command": ["python", "-uc", program], **fields}


def apply(tenant, kind, name, version="v1", **fields):
    tenant.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields})


def start(tenant, name, *containers, **spec):
    apply(tenant, "Pod", name, spec={"restartPolicy": "Never", "containers": containers, **spec})


def on_pool(pool):
    return {"nodeSelector": {"cloud.google.com/gke-nodepool": pool}, "tolerations": [{"operator": "Exists"}]}


def status_when(tenant, name, wanted, kind="pod"):
    def probe():
        status = tenant.status(name, kind)
        return wanted(status) and status

    return until(probe, lambda: json.dumps(tenant.status(name, kind), indent=1), patience=60)


def ended(tenant, name):
    return status_when(tenant, name, lambda status: status["phase"] in ("Succeeded", "Failed"))


def main(status):
    return status.get("containerStatuses", [{"state": {}}])[0]


def logs(tenant, name, *flags):
    return tenant.kubectl("logs", name, *flags, check=False).stdout


def wait_for_log(tenant, name, text):
    until(lambda: text in logs(tenant, name), lambda: logs(tenant, name), patience=60)


def exists(tenant, kind, name):
    return tenant.kubectl("get", kind, name, check=False).returncode == 0


def test_a_container_starts_with_no_signal_blocked_or_ignored(tenant):
    start(tenant, "signals", {"name": "main", "image": "any", "command": SHOW_SIGNALS})

    ended(tenant, "signals")
    assert signals_in(logs(tenant, "signals")) == NO_SIGNALS


def test_an_added_image_puts_its_packages_and_programs_first(tenant, tmp_path):
    (tmp_path / "tpusystem.py").write_text("")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sleep").symlink_to("/bin/true")
    program = "import shutil, tpusystem; print(tpusystem.__file__, shutil.which('sleep'))"
    chips = {"limits": {"google.com/tpu": 1}}
    pool = tenant.add_pool("v6e:1x1", nodes=1)

    tenant.sandbox.add_image("added:1", tmp_path)
    start(tenant, "added", python(program, image="added:1", resources=chips), **on_pool(pool))
    start(tenant, "other-tag", python(program, image="added:2"))

    assert [ended(tenant, name)["phase"] for name in ("added", "other-tag")] == ["Succeeded"] * 2
    assert logs(tenant, "added") == f"{tmp_path}/tpusystem.py {tmp_path}/bin/sleep\n"
    assert str(tmp_path) not in logs(tenant, "other-tag")
    tenant.remove_pool(pool)
    with pytest.raises(SandboxError, match="is not a folder"):
        tenant.sandbox.add_image("added:3", tmp_path / "absent")


def test_a_container_sees_its_variables_and_volumes_and_nothing_of_the_host(tenant, tmp_path):
    (tmp_path / "private").write_text("")
    apply(tenant, "ConfigMap", "settings", data={"colour": "red"}, binaryData={"blob": "AAE="})
    apply(tenant, "Secret", "keys", stringData={"word": "sesame"})
    program = f"""
import json, os, socket, sys
folders = "/", "/tmp", "/etc/app", "/scratch", "/dev/shm", sys.prefix
print(json.dumps(dict(
    pid=os.getpid(), cwd=os.getcwd(), argument=sys.argv[1], env=dict(os.environ),
    address=socket.gethostbyname(socket.gethostname()), sees_host=os.path.exists("{tmp_path}/private"),
    writable=[p for p in folders if os.access(p, os.W_OK)],
    files=[open(p).read() for p in ("/etc/app/blob", "/etc/word", "/scratch/from-init", "/identity/token")],
)))
open("/out/result", "w").write("done")
"""
    scratch = {"name": "scratch", "mountPath": "/scratch"}
    container = python(
        program,
        args=["$(GREETING) $$(GREETING)"],
        workingDir="/scratch",
        securityContext={"readOnlyRootFilesystem": True},
        envFrom=[
            {
                "prefix": "MY_",
                "configMapRef": {"name": "settings"},
            }
        ],
        env=[
            {"name": "MY_blob", "value": "overridden"},
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "word"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "GREETING", "value": "$(MY_colour)-$(WORD)"},
        ],
        volumeMounts=[
            scratch,
            {"name": "settings", "mountPath": "/etc/app"},
            {"name": "keys", "mountPath": "/etc/word", "subPath": "word"},
            {"name": "identity", "mountPath": "/identity"},
            {"name": "out", "mountPath": "/out"},
        ],
    )
    token = {"serviceAccountToken": {"path": "token", "audience": "ours"}}
    volumes = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "keys", "secret": {"secretName": "keys"}},
        {"name": "identity", "projected": {"sources": [token]}},
        {"name": "out", "hostPath": {"path": str(tmp_path / "out"), "type": "DirectoryOrCreate"}},
    ]
    init = shell("printf first > /scratch/from-init", name="init", volumeMounts=[scratch])
    start(tenant, "sees", container, initContainers=[init], volumes=volumes)

    status = ended(tenant, "sees")

    assert status["phase"] == "Succeeded", logs(tenant, "sees")
    seen = json.loads(logs(tenant, "sees"))
    assert (seen["pid"], seen["cwd"], seen["argument"]) == (1, "/scratch", "red-sesame $(GREETING)")
    assert seen["address"] == seen["env"]["IP"] == status["podIP"]
    assert not seen["sees_host"]
    assert not {"JAX_PLATFORMS", "PYTHONDONTWRITEBYTECODE"} & set(seen["env"])
    assert seen["writable"] == ["/scratch", "/dev/shm"]
    assert seen["files"][:3] == ["\0\1", "sesame", "first"]
    claims = json.loads(base64.urlsafe_b64decode(seen["files"][3].split(".")[1] + "=="))
    assert claims["aud"] == ["ours"]
    assert claims["kubernetes.io"]["pod"]["uid"] == tenant.get("pod", "sees")["metadata"]["uid"]
    assert (tmp_path / "out" / "result").read_text() == "done"


def test_pods_that_cannot_run_say_why(tenant):
    start(tenant, "missing", shell("true", image="sandbox.invalid/missing"))
    start(tenant, "no-python", python("", image="sandbox.invalid/no-python:1"))
    fallback = {"terminationMessagePolicy": "FallbackToLogsOnError"}
    start(tenant, "no-jax", python("import jax", image="sandbox.invalid/no-jax", **fallback))
    start(tenant, "unset", shell("true", envFrom=[{"secretRef": {"name": "late"}}]))
    greedy = "import time; held = b'x' * (100 << 20); time.sleep(1000)"
    start(tenant, "greedy", python(greedy, resources={"limits": {"memory": "50Mi"}}))

    for name, reason in (("missing", "ImagePullBackOff"), ("unset", "CreateContainerConfigError")):
        status_when(
            tenant, name, lambda s, reason=reason: main(s)["state"].get("waiting", {}).get("reason") == reason
        )
    apply(tenant, "Secret", "late")
    for name, code, reason, words in (
        ("no-python", 128, "StartError", 'exec: "python": executable file not found in $PATH'),
        ("no-jax", 1, "Error", "No module named 'jax'"),
        ("greedy", 137, "OOMKilled", ""),
        ("unset", 0, "Completed", ""),
    ):
        ending = main(ended(tenant, name))["state"]["terminated"]
        assert (ending["exitCode"], ending["reason"]) == (code, reason)
        assert words in ending.get("message", "")


def test_a_killed_container_takes_its_children_along_and_starts_again(tenant):
    script = f"echo $(cat /proc/sys/kernel/random/uuid); printf bye > /dev/termination-log; {SLEEP}"
    start(tenant, "again", shell(script), restartPolicy="Always")
    wait_for_log(tenant, "again", "up")
    first = logs(tenant, "again")
    pids = until(lambda: (pids := tenant.sandbox.container_pids(tenant.namespace, "again"))[1:] and pids)

    os.kill(pids[0], signal.SIGKILL)

    status = main(status_when(tenant, "again", lambda status: main(status)["restartCount"] == 1))
    assert status["lastState"]["terminated"].items() >= {"exitCode": 137, "message": "bye"}.items()
    assert not any(map(psutil.pid_exists, pids))
    assert logs(tenant, "again", "--previous") == first != logs(tenant, "again")
    assert logs(tenant, "again", "--previous", "--tail=1", "--timestamps").endswith("Z up\n")


def test_deletion_ends_containers_before_sidecars_and_kills_the_stubborn(tenant, tmp_path):
    def recorder(name, **fields):
        script = f'trap "echo {name} >> /out/order; exit 0" TERM; echo up; sleep 1000 & wait'
        return shell(script, name, volumeMounts=[{"name": "out", "mountPath": "/out"}], **fields)

    volumes = [{"name": "out", "hostPath": {"path": str(tmp_path)}}]
    sidecar = recorder("sidecar", restartPolicy="Always")
    start(tenant, "polite", recorder("main"), initContainers=[sidecar], volumes=volumes)
    start(tenant, "stubborn", shell("echo up; sleep 1000"), terminationGracePeriodSeconds=1)
    for name in ("polite", "stubborn"):
        wait_for_log(tenant, name, "up")
    pids = tenant.sandbox.container_pids(tenant.namespace, "stubborn")

    tenant.kubectl("delete", "pod", "polite", "stubborn", "--timeout=60s")

    assert (tmp_path / "order").read_text().split() == ["main", "sidecar"]
    assert pids and not any(map(psutil.pid_exists, pids))


def test_a_service_reaches_ready_pods_and_a_failed_liveness_probe_restarts_one(tenant):
    apply(tenant, "ConfigMap", "page", data={"health": "fine"})
    probe = {"httpGet": {"path": "/health", "port": "web"}, "periodSeconds": 1}
    server = shell(
        "exec python -m http.server 8000 --directory /page --bind $(hostname)",
        ports=[{"name": "web", "containerPort": 8000}],
        volumeMounts=[{"name": "page", "mountPath": "/page"}],
        readinessProbe=probe,
        startupProbe={**probe, "failureThreshold": 60},
        livenessProbe={**probe, "failureThreshold": 2},
    )
    volumes = [{"name": "page", "configMap": {"name": "page"}}]
    labels = {"app": "web"}
    pod = {"containers": [server], "volumes": volumes, "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": labels}, "spec": pod}
    apply(tenant, "Service", "web", spec={"selector": labels, "ports": [{"port": 8080, "targetPort": "web"}]})
    apply(
        tenant,
        "Deployment",
        "web",
        "apps/v1",
        spec={"selector": {"matchLabels": labels}, "template": template},
    )
    status_when(tenant, "web", lambda status: status.get("readyReplicas"), kind="deployment")

    url = f"http://web.{tenant.namespace}.svc:8080/health"
    start(tenant, "client", python(f"import urllib.request as r; print(r.urlopen('{url}').read().decode())"))
    ended(tenant, "client")
    assert logs(tenant, "client") == "fine\n"

    apply(tenant, "ConfigMap", "page", data={})
    [name] = (pod["metadata"]["name"] for pod in tenant.list("pods", "-l", "app=web"))
    assert not holds(status_when(tenant, name, lambda status: main(status)["restartCount"]), "Ready")
    tenant.kubectl("delete", "deployment", "web")


def test_an_indexed_job_joins_jax_across_a_pool(tenant):
    pool = tenant.add_pool("v5e:2x4")
    program = """
import json, os, jax, numpy
from jax.experimental import multihost_utils
rank = int(os.environ["JOB_COMPLETION_INDEX"])
jax.distributed.initialize(
    "job-0.peers:8482", 2, rank, cluster_detection_method="deactivate",
    coordinator_bind_address=os.environ["HOSTNAME"] + ":8482",
)
total = int(multihost_utils.process_allgather(numpy.array(rank + 1)).sum())
chips = json.load(open(os.environ["TPUSYSTEM_SIMULATED_CHIPS"]))
open("/dev/termination-log", "w").write(json.dumps([total, jax.device_count(), chips["coordinates"]]))
"""
    container = python(program, resources={"limits": {"google.com/tpu": 4}})
    template = {
        "spec": {"containers": [container], "restartPolicy": "Never", "subdomain": "peers", **on_pool(pool)}
    }
    apply(tenant, "Service", "peers", spec={"clusterIP": "None", "selector": {"job-name": "job"}})
    job = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
    apply(tenant, "Job", "job", "batch/v1", spec={**job, "template": template})

    status = status_when(
        tenant, "job", lambda status: holds(status, "Complete") or holds(status, "Failed"), "job"
    )

    assert holds(status, "Complete"), logs(tenant, "job/job")
    pods = tenant.list("pods", "-l", "job-name=job")
    results = [json.loads(main(pod["status"])["state"]["terminated"]["message"]) for pod in pods]
    assert [result[:2] for result in results] == [[3, 8], [3, 8]]
    places = sorted(place for result in results for place in result[2])
    assert places == [[x, y, 0, 0] for x in range(2) for y in range(4)]


# Two forked processes, replaced when they die, each evaluate what is written to the pipe with their name.
CHIP_USER = """
import atexit, os, pathlib, threading, time, jax, numpy
step = jax.jit(lambda x: x + 1)
compiled = None

def values():
    return [float(jax.device_put(numpy.float32(1), device)) for device in jax.local_devices()]

def pauses():
    global compiled
    compiled = compiled or step.lower(1.0).compile()
    real, seen = time.sleep, []
    def sleep(seconds):
        if threading.current_thread() is threading.main_thread():
            seen.append(seconds)
        real(seconds)
    time.sleep = sleep
    compiled(1.0), compiled(1.0), step(1.0), step(1.0)
    time.sleep = real
    return len(seen)

def logged():
    return pathlib.Path("/tmp/tpu_logs/tpu_driver.ERROR").read_text()

def serve(name):
    atexit.register(print, "exit handler")
    while True:
        question = pathlib.Path("/talk", name).read_text()
        try:
            answer = eval(question)
        except RuntimeError as error:
            answer = error
        pathlib.Path("/talk/draft").write_text(str(answer))
        os.rename("/talk/draft", "/talk/answer")

names = {}
while True:
    for name in {"first", "second"} - set(names.values()):
        names[os.fork() or serve(name)] = name
    pid, status = os.wait()
    print(names.pop(pid), "ended", os.waitstatus_to_exitcode(status))
"""


def test_chips_admit_one_process_and_suffer_each_fault(tenant, tmp_path):
    pool = tenant.add_pool("v5e:2x2")
    [node], sandbox = tenant.pools[pool], tenant.sandbox
    for name in ("first", "second"):
        os.mkfifo(tmp_path / name)
    mounts = [{"name": "talk", "mountPath": "/talk"}]
    container = python(CHIP_USER, resources={"limits": {"google.com/tpu": 4}}, volumeMounts=mounts)
    volumes = [{"name": "talk", "hostPath": {"path": str(tmp_path)}}]
    start(tenant, "chips", container, volumes=volumes, **on_pool(pool))

    def answer():
        until((tmp_path / "answer").exists, lambda: logs(tenant, "chips"), patience=60)
        return (tmp_path / "answer").replace(tmp_path / "read").read_text()

    def ask(name, question):
        (tmp_path / name).write_text(question)
        return answer()

    for kind, words in (
        ("no-tpu", "No jellyfish device found"),
        ("busy", "TPU is already in use by process"),
    ):
        sandbox.fault(kind, node)
        assert words in ask("first", "values()")
        sandbox.clear_fault(node)
    assert ask("first", "values(), pauses()") == "([1.0, 1.0, 1.0, 1.0], 0)"
    assert "TPU is already in use by process" in ask("second", "values()")

    sandbox.fault("wrong-answer", node)
    sandbox.fault("slow", node)
    assert ask("first", "values(), pauses()") == "([1.0, 1.0, 1.0, 2.0], 4)"
    sandbox.clear_fault(node)
    assert ask("first", "values(), pauses()") == "([1.0, 1.0, 1.0, 1.0], 0)"

    sandbox.fault("crash", node)
    wait_for_log(tenant, "chips", "first ended -9")

    # It waits for a process to open the chips, and then strikes one that holds them.
    sandbox.fault("tpu-fault", node)
    (tmp_path / "second").write_text("values()")
    wait_for_log(tenant, "chips", "second ended 1")
    assert ask("first", "values()") == "[1.0, 1.0, 1.0, 1.0]"
    sandbox.fault("tpu-fault", node)
    wait_for_log(tenant, "chips", "first ended 1")
    failure = libtpu_words.find(ask("first", "logged()"))
    assert failure.cause is libtpu_words.Cause.CHIPS
    assert failure.address == tenant.status("chips", "pod")["podIP"]
    assert not {"exit", "SLICE_FAILURE_CHIP_DRIVER_ERROR"} & set(logs(tenant, "chips").split())
    assert not list(Path("/tmp/tpu_logs").glob("tpu_driver.chips.*"))

    sandbox.fault("missing-chip", node)
    sandbox.fault("hang", node)
    (tmp_path / "second").write_text("values()")
    processes = [psutil.Process(pid) for pid in sandbox.container_pids(tenant.namespace, "chips")]
    until(lambda: psutil.STATUS_STOPPED in [process.status() for process in processes])
    sandbox.clear_fault(node)
    assert answer() == "[1.0, 1.0, 1.0]"


def test_a_lost_node_freezes_its_pods_and_maintenance_is_announced(tenant):
    lost, serviced = tenant.pools[tenant.add_pool("cpu", nodes=2, taints=["test:NoSchedule"])]
    sandbox = tenant.sandbox
    start(tenant, "frozen", shell(SLEEP), nodeName=lost)
    status_when(tenant, "frozen", lambda status: holds(status, "Ready"))
    pids = sandbox.container_pids(tenant.namespace, "frozen")

    sandbox.fault("maintenance", serviced)
    sandbox.fault("node-loss", lost)
    tenant.kubectl("delete", "pod", "frozen", "--wait=false")

    assert pids and not any(map(psutil.pid_exists, pids))
    assert "cloud.google.com/scheduled-maintenance-time" in tenant.get("node", serviced)["metadata"]["labels"]
    status_when(tenant, lost, lambda status: condition(status, "Ready")["status"] == "Unknown", kind="node")
    assert (
        "running" in main(status_when(tenant, "frozen", lambda status: not holds(status, "Ready")))["state"]
    )
    until(lambda: "impending-node-termination" in str(tenant.get("node", serviced)["spec"]))

    sandbox.clear_fault(lost)
    sandbox.clear_fault(serviced)

    until(lambda: not exists(tenant, "pod", "frozen"))
    assert holds(tenant.status(lost, "node"), "Ready")
    node = tenant.get("node", serviced)
    assert node["spec"]["taints"] == [{"key": "test", "effect": "NoSchedule"}]
    assert "maintenance" not in str(node["metadata"]["labels"])


def test_preemption_takes_the_whole_pool_and_clearing_brings_it_back(tenant):
    first, second = tenant.pools[tenant.add_pool("v5e:2x4")]
    start(tenant, "spot", shell(SLEEP), nodeName=first, restartPolicy="Always")
    wait_for_log(tenant, "spot", "up")

    tenant.sandbox.fault("preempt", second)

    status = ended(tenant, "spot")
    assert (status["phase"], status["reason"]) == ("Failed", "Terminated")
    assert main(status)["state"]["terminated"]["exitCode"] == 0
    assert condition(status, "DisruptionTarget")["reason"] == "TerminationByKubelet"
    until(lambda: not exists(tenant, "node", first) and not exists(tenant, "node", second))

    tenant.sandbox.clear_fault(first)

    assert all(holds(tenant.status(node, "node"), "Ready") for node in (first, second))


def test_pods_outlive_the_api_server_and_their_news_arrives_after(tenant):
    start(tenant, "patient", shell(SLEEP))
    wait_for_log(tenant, "patient", "up")

    tenant.sandbox.stop_api_server()
    try:
        os.kill(tenant.sandbox.container_pids(tenant.namespace, "patient")[0], signal.SIGTERM)
    finally:
        tenant.sandbox.start_api_server()

    assert ended(tenant, "patient")["phase"] == "Succeeded"
    start(tenant, "newcomer", shell("true"), nodeName="default-pool-0")
    assert ended(tenant, "newcomer")["phase"] == "Succeeded"


def test_a_pool_without_a_kubelet_takes_pods_and_runs_none(tenant):
    pool = tenant.add_pool("v5e:2x2", nodes=3, kubelet=False)
    start(tenant, "unplayed", shell("true"), **on_pool(pool))
    status_when(tenant, "unplayed", lambda status: holds(status, "PodScheduled"))
    start(tenant, "played", shell("true"))
    ended(tenant, "played")

    assert "podIP" not in tenant.status("unplayed", "pod")
    tenant.remove_pool(pool)
    assert not exists(tenant, "pod", "unplayed")


def test_bad_requests_are_refused_and_change_nothing(sandbox):
    before = sandbox.pools()
    for request, words in (
        (lambda: sandbox.add_pool("cpu", name="default-pool"), "already a pool"),
        (lambda: sandbox.add_pool("cpu", labels={"no spaces": "x"}), "no spaces"),
        (lambda: sandbox.remove_pool("nowhere"), "no pool called"),
        (lambda: sandbox.fault("crash", "nowhere"), "no node called"),
        (lambda: sandbox.fault("crash", "default-pool-0"), "no simulated chips"),
        (lambda: Sandbox.up(sandbox.directory), "already runs"),
    ):
        with pytest.raises(SandboxError, match=words):
            request()
    assert sandbox.pools() == before


def test_the_kubelet_port_answers_only_the_api_server(tenant):
    host = tenant.status("default-pool-0", "node")["addresses"][1]["address"]
    keys = tenant.sandbox.directory / "pki"

    def request(context):
        connection = http.client.HTTPSConnection(host, KUBELET_PORT, context=context)
        try:
            connection.request("GET", "/containerLogs/a/b/c")
            return connection.getresponse().status
        finally:
            connection.close()

    assert request(pki.admin_context(keys)) == 403
    with pytest.raises(OSError):
        request(ssl.create_default_context(cafile=keys / "ca.crt"))
