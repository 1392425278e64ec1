"""The commands of the tutorial and of the page on debugging, and what else daily work on a project needs.

The tests share one system, which has two hosts where the tutorial's has four, to save time.
"""

import gzip
import itertools
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import tpusystem
from tests.cluster.tenant import Tenant, sharing, until, workers
from tests.environments import ROOT
from tests.terminals import Terminal
from tests.wheels import write_wheel
from tpusystem.client.errors import ClusterError, NotFound, Unreachable
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.target import Target

TOKEN = "hf_4kXq9TzLm2Vw8RbN"
END_OF_STEP = "=== end of step ==="
LOSES_FILES = """
import os, sys, time

attempt, rank = os.environ["TPUSYSTEM_RUN_ATTEMPT"], os.environ["TPUSYSTEM_RANK"]
output = os.environ["TPUSYSTEM_OUTPUT_DIR"]
print("attempt", attempt, "finds", os.listdir(output), flush=True)
if (attempt, rank) == ("1", "0"):
    open("checkpoint", "w")
    open(f"{output}/saved", "w")
    sys.exit(1)
time.sleep(3600 if attempt != "3" else 0)
"""
FAILS_ON_THE_LAST_WORKER = """
import fcntl, hashlib, os, termios, time

for number in range(5000):
    print(number, hashlib.sha256(bytes(number)).hexdigest())
if os.environ["TPUSYSTEM_RANK"] == "1":
    while int.from_bytes(fcntl.ioctl(1, termios.FIONREAD, bytes(4))):
        time.sleep(0.01)
    raise ValueError(os.environ["HF_TOKEN"])
time.sleep(3600)
"""


@pytest.fixture(scope="module")
def owner(sandbox):
    with Tenant(sandbox) as tenant:
        tenant.add_pool("v5e:2x4")
        tenant.system("demo")
        yield tenant


@pytest.fixture
def tenant(owner):
    owner.ready("demo")
    return owner


@pytest.fixture
def client(tenant):
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as connected:
        yield connected


@pytest.fixture(scope="module")
def developer(owner, tmp_path_factory):
    """The variables of a user who has only the chart's roles."""
    kubeconfig = owner.kubeconfig_for(tmp_path_factory.mktemp("developer"), "edit", "develop")
    return owner.sandbox.environment() | {"KUBECONFIG": str(kubeconfig)}


def run_script(script, folder, variables):
    done = subprocess.run(
        ["bash", "-ec", script],
        cwd=folder,
        env=variables,
        input="",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0 and "Warning" not in done.stdout, done.stdout
    return done.stdout


def follow_page(page, folder, variables):
    """Runs the `sh` blocks. Each must print the lines of the `text` block after it. `...` is any text."""
    steps = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        if language == "sh":
            steps.append((block, []))
        elif language == "text":
            steps[-1][1].extend(block.splitlines())
    printed = run_script(
        "".join(f"{block}echo; echo '{END_OF_STEP}'\n" for block, _ in steps), folder, variables
    )
    for (_, shown), output in zip(steps, printed.split(END_OF_STEP)[:-1], strict=True):
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", output, re.MULTILINE), f"{line!r} is not in:\n{output}"
    return printed


def test_the_tutorials_commands_print_what_it_shows(tenant, developer, tmp_path):
    printed = follow_page("tutorials/your-project.md", tmp_path, developer | {"TMPDIR": str(tmp_path)})

    assert "hf_not_a_real_one" not in printed
    assert [json.loads(path.read_text()) for path in tmp_path.glob("*/results/*")] == [{"slope": 3.0}]


def test_the_debugging_pages_commands_print_what_it_shows(tenant, developer, tmp_path):
    folder = shutil.copytree(ROOT / "examples/daily", tmp_path / "daily")

    printed = follow_page("how-to/debug-a-run.md", folder, developer)
    run_script("kubectl tpu cp paused:results.json .; kubectl tpu cp paused: output", folder, developer)

    for text in ("\nresults.json\n", "| Filesystem", "(Pdb) (5, 2."):
        assert text in printed
    assert (folder / "results.json").exists() and (folder / "output/slope.npy").exists()


def test_the_charts_roles_allow_shared_secrets_and_copies_both_ways(tenant, developer, tmp_path):
    (tmp_path / "main.py").write_text("import shutil; shutil.copy('/tmp/vocab.txt', 'back.txt')")
    (tmp_path / "vocab.txt").write_text("words")
    script = """
        echo hf_not_a_real_one | kubectl tpu secret set demo HF_TOKEN
        kubectl tpu secret list demo
        kubectl tpu cp vocab.txt demo:/tmp/
        kubectl tpu run demo --warm --download back.txt -- python main.py
    """

    assert "\nHF_TOKEN\n" in run_script(script, tmp_path, developer)
    assert (tmp_path / "back.txt").read_text() == "words"


def test_each_missing_right_gives_one_line_that_names_it(tenant, tmp_path):
    def tpu(*words, **options):
        return tenant.tpu("--kubeconfig", kubeconfig, *words, check=False, cwd=tmp_path / "code", **options)

    kubeconfig = tenant.kubeconfig_for(tmp_path, "edit")
    (tmp_path / "code").mkdir()
    runs = len(tenant.list("tpuruns"))
    reaching = [
        "exec demo --workers=all -- true",
        "shell demo",
        "cp demo:/etc/hosts .",
        "port-forward demo :80",
    ]
    refused = [(tpu(*words.split()), "pods/exec") for words in [*reaching, "run demo -i -- true"]]

    for result, right in [*refused, (tpu("secret", "list", "demo"), "secrets")]:
        assert (result.returncode, result.stderr.count("\n"), right in result.stderr) == (1, 1, True), result
    assert len(tenant.list("tpuruns")) == runs
    assert "may not get or create pods/exec" in tpu("doctor").stdout
    plain = tpu("run", "demo", "--", "echo", "as before", input="unread")
    assert (plain.stdout, plain.stderr.count("Warning"), "Add -i" in plain.stderr) == ("as before\n", 1, True)


def test_the_client_reaches_workers_without_their_chips(tenant, client, tmp_path):
    (tmp_path / "sent").write_bytes(b"\0\xff")
    beside = "import jax, os; print(jax.default_backend(), 'JAX_COORDINATOR_ADDRESS' in os.environ)"
    program = "import sys; text = sys.stdin.read(); breakpoint(); open('said', 'w').write(text)"
    run = client.run("demo", "python main.py", files={"main.py": program}, stdin="Pipe", start="Warm")
    with ThreadPoolExecutor(1) as thread, ExitStack() as cleanup:
        cleanup.callback(run.cancel)
        attaching = thread.submit(run.attach, b"hello")
        until(lambda: len(run.status().paused or ()) == 2)

        assert client.why(run.name).reason == "Paused"
        assert "'hello'" in run.debug("p text")
        assert client.upload(tmp_path / "sent", run.name, "/tmp/", workers="1") == "/tmp/sent"
        lacking, having = client.exec("demo", "cat /tmp/sent", workers="all")
        [alike] = client.exec(run.name, ["python", "-c", beside], workers="all")
        assert run.resume() == ["0", "1"]
        assert (run.wait().attempt, attaching.result()) == (1, None)

    assert (lacking.exit_code, having.workers, having.stdout) == (1, ("1",), b"\0\xff")
    assert (alike.workers, alike.stdout) == (("0", "1"), b"cpu False\n")
    assert client.exec("demo", "no-such-program")[0].exit_code == 127
    assert [path.read_text() for path in run.download("said", tmp_path)] == ["hello"]
    with pytest.raises(NotFound, match=r"has no typo from the run, which has said\."):
        run.download("typo", tmp_path)


def test_what_a_command_adds_to_a_finished_runs_folder_is_fetched_with_it(client, tmp_path):
    program = "import os; os.mkdir('out'); open('out/losses', 'w')"
    (run := client.run("demo", "python main.py", files={"main.py": program}, start="Warm")).wait()

    client.exec("demo", "touch out/plot")

    assert sorted(path.name for path in run.download("out", tmp_path)[0].iterdir()) == ["losses", "plot"]


def test_a_warm_run_has_a_real_terminal_which_debug_takes_up_again(tenant, tmp_path):
    (tmp_path / "main.py").write_text(
        "import os, time\nif os.isatty(0):\n    breakpoint()\n    print('asleep')\n    time.sleep(3600)"
    )
    with Terminal(
        tenant, "run", "demo", "--name=typed", "--warm", "-i", "--", "python", "main.py", cwd=tmp_path
    ) as first:
        first.expect("(Pdb) ")
    tenant.wait("typed", lambda status: status["reason"] == "Paused", "tpur")

    with Terminal(tenant, "debug", "typed") as second:
        second.type("c\n")
        second.expect("asleep")
        second.type("\x03")
        second.expect("KeyboardInterrupt")
        assert second.exit_code() == 0

    assert tenant.finished("typed")["exitCode"] == 130


def test_a_follower_that_loses_its_connection_misses_nothing(client, monkeypatch):
    receive, frames = Channel.receive, itertools.count()

    def dropping(channel):
        if next(frames) % 4 == 3:
            channel.close()
        return receive(channel)

    monkeypatch.setattr(Channel, "receive", dropping)
    program = "import time\nfor n in range(3000): print(n); time.sleep(0.001)"
    run = client.run("demo", "python main.py", files={"main.py": program}, start="Warm")

    assert [line.text for line in run.output()] == list(map(str, range(3000)))
    assert next(frames) > 4


def test_input_gets_through_although_the_pod_still_holds_a_lost_connection(client, monkeypatch):
    open_channel, lost = Target.open, []

    def losing_the_first_answer(*arguments, **fields):
        try:
            channel = open_channel(*arguments, **fields)
        except ClusterError:
            # Only now does the pod notice.
            for earlier in lost:
                earlier.close()
            raise
        if lost:
            return channel
        lost.append(channel)
        raise Unreachable("The answer never came.")

    run = client.run("demo", "python -", stdin="Pipe")
    monkeypatch.setattr(Target, "open", losing_the_first_answer)

    run.attach(b"raise SystemExit(3)")

    assert run.wait(check=False).exit_code == 3


def test_a_failed_installation_shows_pips_words_and_setup_runs_once(tenant, tmp_path):
    (tmp_path / "requirements.txt").write_bytes("\ufeff--no-index\r\nno-such-package\r\n".encode())
    (tmp_path / "setup.sh").write_text(
        f"pip install --user --no-index {write_wheel(tmp_path)}\necho >> /tmp/setups"
    )
    setting_up = ["run", "demo", "--setup=sh setup.sh", "--setup-input=*.whl", "--", "python", "-c"]

    failed = tenant.tpu("run", "demo", "-r", "requirements.txt", "--", "true", cwd=tmp_path, check=False)
    for edit in ("one", "two"):
        (tmp_path / "train.py").write_text(edit)
        done = tenant.tpu(
            *setting_up, "import greeting; print(len(open('/tmp/setups').read()))", cwd=tmp_path
        )

    assert failed.returncode == 1
    assert "satisfies the requirement no-such-package" in failed.stderr.splitlines()[-1]
    assert (done.stdout, done.stderr.count("Reusing the environment")) == ("1\n", 1)
    assert tenant.tpu("exec", "demo", "--", "sh", "-c", "ls ~/.local", check=False).returncode


def test_a_restart_that_loses_files_is_warned_of(tenant):
    run = tenant.run("demo", LOSES_FILES, maxRestarts=1, gracePeriodSeconds=0)
    tenant.wait_for_output("demo", "attempt 2 finds ['saved']")
    warning = tenant.wait(run, lambda status: "warning" in status, "tpur")["warning"]
    assert re.match("Worker 0 .* without what the run wrote in its working folder: checkpoint", warning)

    tenant.kubectl("delete", "pod", workers(tenant.status("demo"))[0]["pod"], "--wait=false")

    assert re.search("Worker 0 .* is a new pod.*storage create", tenant.finished(run)["warning"])
    logs = tenant.tpu("logs", run, "--workers=0")
    assert re.findall(r"attempt (.) finds (.*)", logs.stdout) == [
        ("1", "[]"),
        ("2", "['saved']"),
        ("3", "[]"),
    ]


def test_an_open_shell_keeps_a_system_up_and_a_killed_client_does_not(tenant):
    with Terminal(tenant, "shell", "demo") as shell:
        shell.type("echo $((6 * 7))\n")
        shell.expect("42")
        tenant.edit("demo", idleShutdownSeconds=0)
        tenant.finished(tenant.run("demo", "pass", start="Warm"))
        assert "idleSince" not in tenant.ready("demo")

    tenant.wait("demo", lambda status: status["phase"] == "Shutdown")


def test_init_says_what_a_new_template_drops(owner, tmp_path):
    (tmp_path / "template.yaml").write_text("spec: {nodeSelector: {pool: none}}")
    owner.system("templated", template=sharing(tmp_path), state="Shutdown")

    said = owner.tpu("init", "templated", "--no-wait", f"--template={tmp_path}/template.yaml").stderr
    owner.kubectl("delete", "tpus", "templated")

    assert "drops spec.containers[worker].volumeMounts[/shared] and spec.volumes[shared]." in said


def test_with_rm_results_come_first_and_the_start_and_the_end_of_the_logs_stay(owner, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    (tmp_path / "main.py").write_text("open('results.json', 'w').write('{}')\n" + FAILS_ON_THE_LAST_WORKER)
    flags = "--rm --name=once --accelerator=v5e --topology=2x4 --secret=HF_TOKEN --download=results.json"
    owner.edit("demo", state="Shutdown")

    attached = owner.tpu("run", *flags.split(), "--", "python", "main.py", cwd=tmp_path, check=False)
    until(lambda: not owner.list("pods") and len(owner.list("tpusystems")) == 1)
    logs, gone = owner.tpu("logs", "once", "--workers=all"), owner.tpu("cp", "once:x", tmp_path, check=False)
    owner.tpu("report", "--program-output", "-f", tmp_path / "report.tar.gz")

    assert (attached.returncode, (tmp_path / "results.json").read_text()) == (1, "{}")
    assert len(attached.stdout.splitlines()) == 5000
    for worker in (0, 1):
        assert f"[{worker}] 0 " in logs.stdout and f"[{worker}] 4999 " in logs.stdout
        assert f"of the log of worker {worker} are left out here" in logs.stderr
    assert "[1] ValueError: ***" in logs.stderr and "has kept its small outputs" in gone.stderr
    everything = owner.kubectl("get", "tpuruns,events", "-o", "yaml").stdout + attached.stderr
    assert TOKEN not in everything + str(gzip.decompress((tmp_path / "report.tar.gz").read_bytes()))


def test_a_runs_folder_outlasts_the_system_of_a_detached_run(owner, tmp_path):
    for name in ("volume", "code"):
        (tmp_path / name).mkdir()
    (tmp_path / "template.json").write_text(json.dumps(sharing(tmp_path / "volume")))
    flags = (
        f"--rm -d --accelerator=v5e --topology=2x4 --template={tmp_path}/template.json --runs-folder=/shared"
    )
    owner.edit("demo", state="Shutdown")

    script = "echo $TPUSYSTEM_RANK > $TPUSYSTEM_OUTPUT_DIR/$TPUSYSTEM_RANK; echo said"
    run = owner.tpu("run", *flags.split(), "--", "sh", "-c", script, cwd=tmp_path / "code").stdout.strip()
    owner.finished(run)
    until(lambda: len(owner.list("tpusystems")) == 1)
    owner.tpu("cp", f"{run}:", tmp_path / "output")

    assert sorted(path.name for path in (tmp_path / "output").iterdir()) == ["0", "1"]
    assert sorted(owner.tpu("logs", run, "--workers=all").stdout.splitlines()) == ["[0] said", "[1] said"]
