import itertools
import json
import os
import random
import re
import subprocess
import urllib.request

import pytest

from tests.cluster.tenant import sharing, until, workers
from tests.conformance.clusters import SYSTEM, ExistingCluster
from tests.terminals import Terminal
from tests.wheels import write_wheel

TOKEN = "hf_4kXq9TzLm2Vw8RbN"
WRITES_AND_WAITS = """
import os, pathlib, time

rank = os.environ["TPUSYSTEM_RANK"]
pathlib.Path("results.json").write_text(rank)
pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "model.bin").write_bytes(bytes(range(256)) * 4096)
print("waiting", os.environ["TPUSYSTEM_RUN_NAME"], flush=True)
while not os.path.exists("go"):
    time.sleep(0.1)
"""
PRINTS_TOO_MUCH_FOR_AN_EXCERPT = """
import hashlib

for number in range(5000):
    print(number, hashlib.sha256(bytes(number)).hexdigest())
open("go", "w")
"""
PAUSES_THEN_FAILS = """import os
loss = 41
if os.environ["TPUSYSTEM_RANK"] == "{rank}":
    breakpoint()
    1 / (loss - 42)
"""
SERVER = """
import http.server, socket

server = http.server.HTTPServer((socket.gethostname(), 6006), http.server.SimpleHTTPRequestHandler)
open("/tmp/listening", "w").close()
server.serve_forever()
"""


def hosts(tenant):
    return len(workers(tenant.status(SYSTEM)))


def test_a_run_is_visited_undisturbed_and_its_results_outlast_the_next_run(tenant, tmp_path):
    run, count = tenant.run(SYSTEM, WRITES_AND_WAITS), hosts(tenant)
    tenant.wait_for_output(SYSTEM, f"waiting {run}", count)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/noise").write_bytes(noise := random.Random(0).randbytes(3 << 20))
    (tmp_path / "data/serve.py").write_text(SERVER)

    script = "ls; echo $TPUSYSTEM_RUN_NAME; exit 5"
    alike = tenant.tpu("exec", SYSTEM, "--workers=all", "-o", "json", "--", "sh", "-c", script, check=False)
    tenant.tpu("cp", tmp_path / "data", f"{run}:/tmp/")
    tenant.tpu("exec", run, "--", "sh", "-c", "cd /tmp/data; python serve.py &")
    with Terminal(tenant, "shell", run) as shell:
        shell.type("stty size; sleep 999\n")
        shell.expect("30 100")
        shell.resize(40, 120)
        # At its prompt, bash may drop the character that follows a Ctrl-C.
        keys = itertools.cycle(["\x03", " stty size\n"])
        until(
            lambda: shell.type(next(keys)) or "40 120" in shell.read(),
            lambda: shell.screen,
            tenant.patience,
        )
        shell.type(" exit 4\n")
        assert (shell.exit_code(), shell.modes()) == (4, shell.modes_at_first)
    tenant.tpu("exec", run, "--workers=all", "--", "touch", "go")
    status = tenant.finished(run)
    tenant.finished(tenant.run(SYSTEM, "pass"))
    tenant.tpu("cp", f"{run}:results.json", tmp_path / "all", "--workers=all")
    tenant.tpu("cp", f"{run}:", tmp_path / "output")
    until(
        lambda: not tenant.tpu("exec", SYSTEM, "--", "ls", "/tmp/listening", check=False).returncode,
        patience=tenant.patience,
    )
    command, options = (
        tenant.tpu_command("port-forward", SYSTEM, ":6006"),
        {"env": tenant.sandbox.environment()},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as forwarder:
        try:
            url = re.search(r"http://\S+", forwarder.stdout.readline())[0]
            served = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/noise").read()
        finally:
            forwarder.kill()

    [group] = json.loads(alike.stdout)
    assert (alike.returncode, len(group["workers"])) == (5, count)
    assert group["stdout"] == f"main.py\nresults.json\n{run}\n"
    assert (status["phase"], status["attempt"], status.get("warning")) == ("Succeeded", 1, None)
    assert [(tmp_path / f"all/worker-{n}/results.json").read_text() for n in range(count)] == list(
        map(str, range(count))
    )
    assert (tmp_path / "output/model.bin").read_bytes() == bytes(range(256)) * 4096
    assert served == noise


def test_process_0_gets_piped_input_or_a_terminal(tenant, tmp_path):
    piped = tenant.tpu(
        "run", SYSTEM, "-i", "--", "python", "-", input="raise SystemExit(3)", cwd=tmp_path, check=False
    )
    program = "import os; print('name', input('Who? ')[::-1], os.isatty(1)) if os.isatty(0) else None"
    with Terminal(tenant, "run", SYSTEM, "-i", "--", "python", "-c", program, cwd=tmp_path) as terminal:
        terminal.expect("Who? ")
        terminal.type("upt\n")
        assert (terminal.exit_code(), terminal.modes()) == (0, terminal.modes_at_first)

    assert piped.returncode == 3, piped.stderr
    assert terminal.screen.count("name tpu True") == 1


def test_a_breakpoint_and_an_exception_wait_for_the_debugger(tenant):
    last = hosts(tenant) - 1
    run = tenant.run(SYSTEM, PAUSES_THEN_FAILS.format(rank=last), postMortem=True, stallTimeoutSeconds=30)

    paused = tenant.wait(run, lambda status: status.get("reason") == "Paused", "tpur")
    left = tenant.tpu("debug", run, input="loss += 1\n")
    continued = tenant.tpu("debug", run, input="p loss * 100\nc\n")
    post_mortem = tenant.tpu("debug", run, input="p 'loss', loss\nc\n")
    status = tenant.finished(run)

    assert [worker["worker"] for worker in paused["paused"]] == [last]
    assert "is paused in <module>, main.py:4." in paused["message"]
    assert "(Pdb)" in left.stdout and "4200" in continued.stdout
    assert "ZeroDivisionError" in post_mortem.stdout and "('loss', 42)" in post_mortem.stdout
    assert (status["reason"], status["failure"]["worker"], status.get("paused")) == (
        "ProgramFailed",
        last,
        None,
    )


def test_requirements_and_secrets_reach_a_replacement_pod_and_no_other_run(tenant, tmp_path):
    (tmp_path / "requirements.txt").write_text(f"--no-index\n./{write_wheel(tmp_path)}\n")
    (tmp_path / "main.py").write_text(
        "import greeting, os, sys, time\n"
        "token = os.environ['HF_TOKEN']\n"
        "print('has', greeting.VERSION, token[::-1], token, flush=True)\n"
        "time.sleep(int(sys.argv[1]) if os.environ['TPUSYSTEM_RUN_ATTEMPT'] == '1' else 0)\n"
    )
    pods, line = tenant.pod_uids(SYSTEM), f"has 1.0 {TOKEN[::-1]} ***"
    flags = ["run", SYSTEM, "--secret=HF_TOKEN", "--requirements=requirements.txt"]

    tenant.tpu("secret", "set", SYSTEM, "HF_TOKEN", input=f"{TOKEN}\n")
    tenant.tpu(*flags, "--name=first", "--detach", "--", "python", "main.py", "3600", cwd=tmp_path)
    tenant.wait_for_output(SYSTEM, line, hosts(tenant))
    assert tenant.pod_uids(SYSTEM) == pods
    tenant.kubectl("delete", "pod", workers(tenant.status(SYSTEM))[-1]["pod"], "--wait=false")
    first = tenant.finished("first")
    second = tenant.tpu(*flags, "--warm", "--workers=all", "--", "python", "main.py", "0", cwd=tmp_path)
    probe = "import importlib.util, os; print(importlib.util.find_spec('greeting'), os.getenv('HF_TOKEN'))"
    other = tenant.tpu("run", SYSTEM, "--no-files", "--", "python", "-c", probe)

    assert (first["phase"], first["attempt"]) == ("Succeeded", 2), first
    assert second.stdout.count(line) == hosts(tenant) and "install" not in second.stderr.lower()
    assert other.stdout == "None None\n"
    assert TOKEN not in tenant.kubectl("get", "tpuruns,tpusystems,configmaps,events", "-o", "yaml").stdout


def test_logs_and_results_are_read_from_the_runs_folder_once_the_pods_are_gone(tenant, tmp_path):
    is_sandbox = not isinstance(tenant.sandbox, ExistingCluster)
    if not is_sandbox and len(tenant.list("nodes")) > 1:
        pytest.skip("a hostPath volume is shared only on a cluster of one node")
    (tmp_path / "volume").mkdir()
    template = sharing(tmp_path / "volume" if is_sandbox else "/tmp")
    tenant.edit(SYSTEM, template=template, runsFolder=f"/shared/{tenant.namespace}")
    run = tenant.run(SYSTEM, PRINTS_TOO_MUCH_FOR_AN_EXCERPT + WRITES_AND_WAITS)
    assert tenant.finished(run)["phase"] == "Succeeded"
    last = hosts(tenant) - 1

    tenant.tpu("shutdown", SYSTEM)
    logs = tenant.tpu("logs", run)
    tenant.tpu("cp", f"{run}:results.json", f"{tmp_path}{os.sep}", f"--workers={last}")

    assert [line.split()[0] for line in logs.stdout.splitlines()] == [*map(str, range(5000)), "waiting"]
    assert ("left out" in logs.stderr, (tmp_path / "results.json").read_text()) == (False, str(last))
    until(lambda: not tenant.list("pods"), patience=tenant.patience)
