"""Two single-host systems with real JAX, shared by two people who have only the chart's roles."""

import csv
import json
import subprocess

import pytest

import tpusystem
from tests.cluster.tenant import manifest, sharing, until
from tests.terminals import Terminal
from tpusystem.client.errors import RunFailed

TRAIN = """
import os, pathlib, sys
import jax, tpusystem
jax.distributed.initialize()
rate, note = float(sys.argv[1]), os.environ["NOTE"]
assert rate < 1, "diverged"
tpusystem.report(loss=jax.numpy.float32(1 - rate), step=7)
print("note", note)
pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "rate.txt").write_text(sys.argv[1])
"""
SAVES = """
import os, pathlib, signal, sys, time
attempt = os.environ["TPUSYSTEM_RUN_ATTEMPT"]
saved = pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "saved")
if saved.exists():
    sys.exit(print("resumed from", saved.read_text(), "with", len(os.environ.get("TOKEN", ""))))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(saved.write_text(f"attempt {attempt}") and 0))
print("training in attempt", attempt)
time.sleep(600)
"""
SLEEP = ["python", "-c", "import time; print('up', flush=True); time.sleep(600)"]
ODD = "a b;$(echo c){rate}"


class Person:
    def __init__(self, tenant, folder, *roles):
        self.tenant, self.kubeconfig = tenant, str(tenant.kubeconfig_for(folder, *roles))
        self.name = f"system:serviceaccount:{tenant.namespace}:{'-'.join(roles)}"
        self.client = tpusystem.connect(kubeconfig=self.kubeconfig)

    def tpu(self, *arguments, **options):
        return self.tenant.tpu("--kubeconfig", self.kubeconfig, *arguments, **options)

    def terminal(self, *arguments, **options):
        return Terminal(self.tenant, "--kubeconfig", self.kubeconfig, *arguments, **options)


@pytest.fixture(scope="module")
def team(module_tenant, tmp_path_factory):
    module_tenant.add_pool("v6e:2x2", name="team-pool", nodes=3)
    volume = tmp_path_factory.mktemp("volume")
    volume.chmod(0o777)
    for name in "ab":
        spec = {"accelerator": "v6e", "topology": "2x2", "template": sharing(volume), "runsFolder": "/shared"}
        module_tenant.apply(manifest("TPUSystem", name, spec, labels={"team": "x"}))
    return module_tenant


@pytest.fixture(scope="module")
def people(team, tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    return Person(team, folder, "edit", "develop"), Person(team, folder, "edit"), Person(team, folder, "view")


@pytest.fixture(autouse=True)
def idle_systems(team):
    for name in "ab":
        team.ready(name)
    yield
    team.kubectl("delete", "tpuruns", "--all")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "saves.py").write_text(SAVES)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message=First"]):
        subprocess.run([*git, *command], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def rows(text):
    return [line.split() for line in text.splitlines()]


def test_a_sweep_spreads_reports_fails_and_is_rerun(team, people, project):
    me, its_runs = people[0], "tpusystem.dev/sweep=rates"
    sweep = ["--name=rates", "--sweep=rate=0.25,2,0.5", f"--sweep=note={ODD}", "-e", "NOTE={note}"]

    done = me.tpu(
        "run", "--on=team=x", "--warm", *sweep, "--", "python", "train.py", "{rate}", cwd=project, check=False
    )

    assert done.returncode == 1, done.stderr
    assert [(row[0], row[-6]) for row in rows(done.stdout)] == [
        ("RUN", "loss"),
        ("rates-2", "0.5"),
        ("rates-0", "0.75"),
        ("rates-1", "-"),
    ]
    runs = team.list("tpur")
    assert {run["status"]["system"] for run in runs} == {"a", "b"}
    assert {row[1] for row in rows(team.kubectl("get", "tpur", "--no-headers").stdout)} == {"a", "b"}
    assert len({run["spec"]["archive"] for run in runs}) == 1
    assert (runs[0]["spec"]["owner"], runs[0]["spec"]["source"]["dirty"]) == (me.name, False)
    assert me.tpu("logs", "-l", its_runs).stdout == f"[rates-0] note {ODD}\n[rates-2] note {ODD}\n"

    fetched = me.tpu("cp", "-l", its_runs, ":rate.txt", "out", cwd=project, check=False)
    assert (fetched.returncode, "2 of 3 runs were fetched, and not rates-1." in fetched.stderr) == (1, True)
    assert {path.parent.name: path.read_text() for path in project.glob("out/*/rate.txt")} == {
        "rates-0": "0.25",
        "rates-2": "0.5",
    }

    assert "diverged" in me.tpu("rerun", "-l", its_runs, check=False).stderr
    (project / "train.py").write_text(TRAIN.replace("rate < 1", "True"))
    [best, *others] = rows(me.tpu("rerun", "-l", its_runs, "--new-code", cwd=project).stdout)[1:]
    assert (best[-6], len(others)) == ("-1", 2)
    assert team.get("tpur", best[0])["spec"]["source"]["dirty"]
    assert "None of these runs has failed" in me.tpu("rerun", "-l", its_runs).stderr


def test_the_python_client_sweeps_no_more_than_max_parallel_at_once(people, project):
    client, values = people[0].client, {"rate": [0.5, 0.75, 3]}
    options = {"directory": project, "env": {"NOTE": ""}, "start": "Warm", "max_parallel": 1}

    sweep = client.sweep({"team": "x"}, "python train.py {rate}", values, **options)

    with pytest.raises(RunFailed, match="1 of 3 runs"):
        sweep.wait(150)
    assert [(run.values, run.reported) for run in sweep.runs(sort="loss")] == [
        ({"rate": "0.75"}, {"loss": 0.25, "step": 7}),
        ({"rate": "0.5"}, {"loss": 0.5, "step": 7}),
        ({"rate": "3"}, {}),
    ]
    times = [time for run in sweep.runs() for one in run.status().history for time in (one.start, one.end)]
    assert times == sorted(times)

    [again] = client.rerun(sweep)
    assert sweep.wait(150, check=False)[-1].name == again.name


def test_runs_that_expire_as_they_end_still_count(people):
    command = ["sh", "-c", "exit {code}"]

    sweep = people[0].client.sweep("team=x", command, {"code": [0, 3]}, ttl_seconds_after_finished=0)
    until(lambda: not sweep.runs())

    assert [run.resource["status"]["exitCode"] for run in sweep.wait(150, check=False)] == [0, 3]


def test_a_preempted_run_saves_and_resumes_elsewhere_with_its_code_secret_results_and_logs(
    team, people, project
):
    me, other, _ = people
    for system in "ab":
        me.client.secrets(system).set("TOKEN", "twelve-chars")
    run = me.client.run("team=x", "python saves.py", directory=project, preemptible=True, secrets=["TOKEN"])
    assert next(run.output()).text == "training in attempt 1"
    first = run.system

    urgent = other.client.run(first, SLEEP, priority=1)
    status = run.wait(150)

    assert {first, status.system} == {"a", "b"}
    assert (status.attempt, status.interruptions, status.failure.reason) == (2, 0, "Yielded")
    assert status.warning is None
    assert me.tpu("logs", run.name).stdout == "training in attempt 1\nresumed from attempt 1 with 12\n"
    team.wait(urgent.name, lambda status: status.get("phase") == "Running", kind="tpur")


def test_the_queue_shows_who_is_ahead_and_cancelling_anothers_run_asks_first(team, people, project):
    me, other, viewer = people
    sweep = other.client.sweep("team=x", [*SLEEP, "{n}"], {"n": range(4)}, name="big")
    for name in ("big-0", "big-1"):
        team.wait(name, lambda status: status.get("phase") == "Running", kind="tpur")
    mine = me.client.run("team=x", SLEEP, name="mine", labels={"project": "p"})
    team.wait("mine", lambda status: "phase" in status, kind="tpur")

    listed = rows(viewer.tpu("runs").stdout)[1:]
    assert [(row[0], row[3]) for row in listed[:3]] == [
        ("mine", "Queued#1"),
        ("big-3", "Queued#3"),
        ("big-2", "Queued#2"),
    ]
    assert [row[:2] for row in rows(me.tpu("runs", "--mine").stdout)[1:]] == [["mine", me.name]]
    assert "It is number 3 in the queue, after big-2" in me.tpu("priority", "mine", "--set", "-1").stdout
    assert f"Running now: big-0 ({other.name})" in me.tpu("status", "mine").stdout

    with me.terminal("cancel", "a") as terminal:
        terminal.expect(f"belongs to {other.name}. Cancel it?")
        terminal.type("\n")
        assert terminal.exit_code() == 1
    assert not any(run["spec"]["cancel"] for run in team.list("tpur"))

    assert other.tpu("cancel", "-l", "tpusystem.dev/sweep=big").stdout == "Cancelled 4 runs.\n"
    assert [run.status().attempt for run in sweep.runs()] == [1, 1, 0, 0]
    team.wait(mine.name, lambda status: status["phase"] == "Running", kind="tpur")


def test_on_a_terminal_a_sweep_is_a_live_table_and_ctrl_c_cancels_it(team, people):
    with people[0].terminal(
        "run", "--on=team=x", "--no-files", "--sweep=n=1..3", "--", *SLEEP, "{n}"
    ) as terminal:
        terminal.expect("3 runs: 1 queued, 2 running.")
        terminal.process.send_signal(2)

        assert terminal.exit_code() == 130
    assert "3 runs: 3 cancelled." in terminal.screen


def test_usage_adds_up_to_what_the_systems_held(team, people):
    me, _, viewer = people
    me.client.run("a", ["sleep", "1"], labels={"project": "p"}).wait(150)

    by_owner = {
        row["owner"]: row for row in csv.DictReader(viewer.tpu("usage", "-o", "csv").stdout.splitlines())
    }
    by_label = json.loads(
        viewer.tpu("usage", "--by=project", "--price=v6e=2", "--since=1h", "-o", "json").stdout
    )

    [record] = team.list("tpur")[0]["status"]["history"]
    assert record["chips"] == 4
    assert float(by_owner["(no run)"]["idle_chip_hours"]) > 0
    [project] = (row for row in by_label["rows"] if row["name"] == "p")
    assert 4 <= project["running"] * 3600 <= 4 * 150
    assert project["cost"] == pytest.approx(2 * project["total"])
    # Its owner also has the hours of the other tests' runs, although those were deleted.
    assert float(by_owner[me.name]["running_chip_hours"]) >= 0.99 * project["running"]
    assert by_label["simulated"]
    assert by_label["recordsSince"] < record["start"]


def test_an_owner_cannot_be_forged_or_changed_and_may_be_left_out(team, people):
    me, other, _ = people

    def create(name, **spec):
        document = manifest("TPURun", name, {"system": "none", "command": ["true"], **spec})
        return team.apply(document, f"--as={me.name}", check=False)

    assert f"spec.owner must be your own name, {me.name}" in create("forged", owner=other.name).stderr
    assert create("plain").returncode == create("own", owner=me.name).returncode == 0
    assert "owner cannot be changed" in create("plain", owner=other.name).stderr
    assert "either a system or a systemSelector" in create("both", systemSelector={}).stderr
    assert rows(team.kubectl("get", "tpur", "plain", "--no-headers").stdout)[0][1] == "none"


def test_a_person_with_rights_in_one_namespace_sees_the_free_pools(team, people, tenant, tmp_path):
    def seen_by(person):
        pools = json.loads(person.tpu("pools", "-o", "json").stdout)
        return [(pool["freeSlices"], pool["heldBy"]) for pool in pools if pool["name"] == "team-pool"]

    until(lambda: seen_by(people[2]) == [(1, ["TPUSystem a", "TPUSystem b"])], lambda: seen_by(people[2]))

    assert seen_by(Person(tenant, tmp_path, "edit")) == [(1, [f"a system in {team.namespace}"])]
    assert tenant.list("tpus") == []
