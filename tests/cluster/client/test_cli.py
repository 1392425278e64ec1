"""The CLI as a user runs it. The tests share one system of two hosts, and each leaves it ready."""

import json
import os
import signal
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.cluster.tenant import PATIENCE, manifest, until, workers
from tpusystem.version import VERSION

PROGRAM = Path(sys.executable).with_name("tpusystem")


class User:
    def __init__(self, tenant, folder):
        self.tenant, self.folder = tenant, folder
        self.options = {"env": tenant.sandbox.environment(), "cwd": folder, "text": True}

    def command(self, words, *more):
        return [PROGRAM, "-n", self.tenant.namespace, *words.split(), *more]

    def __call__(self, words, *more, code=0):
        result = subprocess.run(
            self.command(words, *more), capture_output=True, timeout=PATIENCE, **self.options
        )
        assert result.returncode == code, result.stdout + result.stderr
        return result

    @contextmanager
    def attached(self, words, *more):
        """Standard error is merged into the output. SIGINT is restored, as a terminal's shell would."""
        with subprocess.Popen(
            self.command(words, *more),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **self.options,
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"{text!r} never came: {seen}"
        seen += line
    return seen


@pytest.fixture(scope="module")
def tenant(module_tenant, tmp_path_factory):
    pool = module_tenant.add_pool("v5e:2x4", name="cli-pool")
    tpu = User(module_tenant, tmp_path_factory.mktemp("home"))
    started = tpu(f"init demo --accelerator V5E --topology 2x4 --node-pool {pool}")
    assert "TPUSystem demo is Ready: v5e 2x4, 2 hosts, 8 chips" in started.stdout
    assert "Initializing: " in started.stderr
    return module_tenant


@pytest.fixture
def tpu(tenant, tmp_path):
    return User(tenant, tmp_path)


def test_status_topology_and_check_show_what_the_workers_saw(tpu, tenant):
    status = tenant.status("demo")
    (tpu.folder / "demo.json").write_text(
        json.dumps(manifest("TPUSystem", "demo", tenant.get("tpus", "demo")["spec"]))
    )

    assert tpu("status").stdout.splitlines()[1].split()[:5] == ["demo", "v5e", "2x4", "2/2", "Ready"]
    shown = tpu("status demo").stdout
    assert all(worker["node"] in shown and worker["pod"] in shown for worker in workers(status))
    observed, planned = (
        json.loads(tpu(words).stdout) for words in ("topology demo -o json", "plan -f demo.json -o json")
    )
    assert (observed["topology"], observed["shape"]) == (planned["topology"], planned["shape"])
    assert tpu("check demo").stdout.count("passed") == 4
    assert tenant.status("demo")["checkRequest"]


def test_run_sends_the_folder_and_logs_finds_the_output_again(tpu):
    (tpu.folder / ".gitignore").write_text("*.key\n")
    (tpu.folder / "private.key").write_text("x")
    (tpu.folder / "main.py").write_text(
        "import os, sys, jax\n"
        "leaked = os.path.exists('private.key')\n"
        "print('process', jax.process_index(), os.environ['GREETING'], sys.argv[1:], leaked)\n"
        "print('a complaint', file=sys.stderr)\n"
    )

    result = tpu("run demo --warm -e GREETING=a=b -- python main.py -n -- --help")

    assert result.stdout == "process 0 a=b ['-n', '--', '--help'] False\n"
    assert "a complaint\n" in result.stderr
    everyone = tpu("logs demo --workers all").stdout.splitlines()
    assert sorted(line[:4] for line in everyone) == ["[0] ", "[1] "]


def test_a_failure_elsewhere_is_followed_through_restarts_to_its_exit_code(tpu, tenant):
    other = next(worker["id"] for worker in workers(tenant.status("demo")) if worker["processIndex"] != 0)
    script = f'if [ "$TPU_WORKER_ID" = {other} ]; then sleep 0.3; echo my last words; exit 7; fi; echo hello'

    result = tpu("run demo --max-restarts 1 -- sh -c", script, code=7)

    assert result.stdout == "hello\nhello\n"
    assert "Attempt 2" in result.stderr
    assert f"Worker {other}" in result.stderr
    assert "  | my last words" in result.stderr


def test_ctrl_c_cancels_and_a_second_one_detaches(tpu, tenant):
    stubborn = 'trap "echo saving" TERM; echo started; while :; do sleep 0.1; done'

    with tpu.attached("run demo --name stubborn --grace-period 10m -- sh -c", stubborn) as process:
        read_until(process, "started")
        process.send_signal(signal.SIGINT)
        read_until(process, "saving")
        process.send_signal(signal.SIGINT)
        read_until(process, "Detached from stubborn")
        assert process.wait() == 130

    assert tenant.status("stubborn", "tpur")["phase"] == "Running"
    for worker in workers(tenant.status("demo")):
        for pid in tenant.pids(worker["pod"]):
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(pid).cmdline()[-1:] == [stubborn]:
                    os.kill(pid, signal.SIGKILL)
    assert tenant.finished("stubborn")["phase"] == "Cancelled"


def test_a_busy_system_explains_its_queue_shows_stacks_and_resists_shutdown(tpu, tenant):
    (tpu.folder / "main.py").write_text(
        "import time\ndef nap():\n  print('asleep')\n  time.sleep(600)\nnap()\n"
    )
    holder = tpu("run demo --warm --detach --grace-period 0 -- python main.py").stdout.strip()
    tenant.wait_for_output("demo", "asleep", count=2)

    with tpu.attached("run demo --no-files -- true") as queued:
        read_until(queued, "Queued: Other runs on demo come first.")
        queued.send_signal(signal.SIGINT)
        read_until(queued, "was cancelled")
        assert queued.wait() == 130
    stacks = tpu(f"stacks {holder}").stdout
    assert "2 workers: 0-1" in stacks
    assert "nap" in stacks
    assert f"is running {holder}" in tpu("shutdown demo", code=1).stderr
    assert f"TPURun {holder} has ended. Cancelled" in tpu("cancel demo").stdout


def test_doctor_and_report(tpu, tenant):
    secret = "hunter2-hunter2"
    run = tenant.run("demo", f"print('{secret}-printed')", env=[{"name": "API_KEY", "value": secret}])
    assert tenant.finished(run)["phase"] == "Succeeded"

    diagnosis = json.loads(tpu("doctor -o json").stdout)
    tpu("report -f report.tgz")

    assert [one["message"] for one in diagnosis["findings"] if one["subject"] == "Versions"] == [
        f"Client {VERSION}, operator {VERSION}, CRDs {VERSION}, agents {VERSION}."
    ]
    pool = next(pool for pool in diagnosis["pools"] if pool["name"] == "cli-pool")
    assert (pool["whole"], pool["heldBy"]) == (True, [f"TPUSystem {tenant.namespace}/demo"])
    with tarfile.open(tpu.folder / "report.tgz") as archive:
        files = {
            entry.name.partition("/")[2]: archive.extractfile(entry).read().decode() for entry in archive
        }
    assert "API_KEY" in files["runs.yaml"]
    assert all(f"logs/{worker['pod']}.log" in files for worker in workers(tenant.status("demo")))
    assert not [name for name, text in files.items() if secret in text]


def test_mistakes_and_missing_permissions_give_one_line(tpu, tenant):
    config = json.loads(tenant.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": tenant.kubectl("create", "token", "default").stdout.strip()}
    (tpu.folder / "nobody").write_text(json.dumps(config))

    for words, message in {
        "logs dmeo": f"no TPURun or TPUSystem dmeo in the namespace {tenant.namespace}. Its systems: demo.",
        "init new --accelerator v4-8 -n nowhere": "There is no namespace nowhere.",
        "status --kubeconfig nobody": "Not allowed: tpusystems.tpusystem.dev is forbidden",
    }.items():
        [line] = tpu(words, code=1).stderr.splitlines()
        assert message in line
    assert "you may not get, list, watch" in tpu("doctor --kubeconfig nobody", code=1).stdout


def test_a_missing_system_and_a_taken_name_are_json_too(tpu, tenant):
    tenant.run("absent", name="taken", command=["true"], cancel=True)

    for words, reason, message in [
        ("status dmeo -o json", "NotFound", "no TPUSystem or TPURun dmeo"),
        ("run demo --name taken --no-files -o json -- true", "Conflict", "TPURun taken exists."),
        ("run demo --rm --accelerator v4-8 -o json -- true", "Conflict", "TPUSystem demo exists."),
    ]:
        error = json.loads(tpu(words, code=1).stdout)["error"]
        assert error["reason"] == reason
        assert message in error["message"]


def test_a_run_on_a_system_that_is_shut_down_is_told_of_init_once(tpu, tenant):
    tenant.system("down", state="Shutdown")
    advice = "kubectl tpu init down"

    first = tpu("run down --no-files --detach -- true")
    with tpu.attached("run down --name behind --no-files -- true") as behind:
        said = read_until(behind, "Queued: ")
    shown = [tpu("status behind").stdout, tpu("logs behind").stderr]

    assert [text.count(advice) for text in (first.stderr, said, *shown)] == [1, 1, 1, 1]
    tenant.kubectl("delete", "tpus/down", "tpur/behind", f"tpur/{first.stdout.strip()}")


def test_a_detached_run_on_a_failed_system_is_told_that_it_will_wait(tpu, tenant):
    tenant.system("broken", "v5e", "3x3")
    tenant.wait("broken", lambda status: status.get("phase") == "Failed")

    done = tpu("run broken --no-files --detach -- true")

    assert "No run starts on broken while it is Failed" in done.stderr
    tenant.kubectl("delete", "tpus/broken", f"tpur/{done.stdout.strip()}")


def test_the_name_of_a_sweep_leads_to_its_runs(tpu, tenant):
    tenant.system("parked", state="Shutdown")
    tpu("run parked --name grid --sweep n=1,2 --no-files --detach -- echo {n}")

    for command in ("status", "logs", "why"):
        assert "kubectl tpu runs -l tpusystem.dev/sweep=grid" in tpu(f"{command} grid", code=1).stderr

    tenant.kubectl("delete", "tpur", "-l", "tpusystem.dev/sweep=grid")
    tenant.kubectl("delete", "tpus/parked")


def test_rm_leaves_only_the_run_with_its_code(tpu, tenant):
    tenant.add_pool("v6e:2x2")
    (tpu.folder / "note.txt").write_text("sent along\n")

    assert tpu("run once --rm --name kept --accelerator v6e-4 -- cat note.txt").stdout == "sent along\n"

    assert [system["metadata"]["name"] for system in tenant.list("tpus")] == ["demo"]
    assert tenant.status("kept", "tpur")["phase"] == "Succeeded"
    tenant.kubectl("delete", "tpur/kept")
    until(lambda: "once-" not in tenant.kubectl("get", "cm", "-o", "name").stdout)


def left_by(tenant, system):
    found = tenant.kubectl("get", "tpus,tpur,cm", "-o", "name").stdout.split()
    return [name for name in found if f"/{system}" in name]


def test_sigterm_cancels_a_queued_run_and_leaves_only_its_record(tpu, tenant):
    (tpu.folder / "note.txt").write_text("sent along\n")

    with tpu.attached("run queued --rm --accelerator v4-8 --node-pool no-such-pool -- true") as process:
        read_until(process, "Queued: ")
        process.terminate()
        read_until(process, "was cancelled")
        assert process.wait() == 130

    def all_but_code():
        return [name.partition(".")[0] for name in left_by(tenant, "queued") if "-code-" not in name]

    until(lambda: all_but_code() == ["tpurun"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_during_the_upload_leaves_nothing(tpu, tenant, number):
    (tpu.folder / "note.txt").write_text("sent along\n")
    # The real program, which gets the signal just before it sends its first chunk.
    program = f"""
import os, signal, threading, urllib3
from tpusystem_cli.main import main
send, once = urllib3.PoolManager.request, threading.Lock()
def request(pool, method, url, **options):
    if "binaryData" in (options["body"] or "") and once.acquire(blocking=False):
        os.kill(os.getpid(), {number:d})
    return send(pool, method, url, **options)
urllib3.PoolManager.request = request
signal.signal({number:d}, signal.SIG_DFL)
main()
"""
    _, *words = tpu.command("run cut-short --rm --accelerator v4-8 -o json -- true")

    ended = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, **tpu.options)

    assert (ended.returncode, json.loads(ended.stdout)["error"]["reason"]) == (130, "Interrupted")
    until(lambda: not left_by(tenant, "cut-short"))
