"""`helm upgrade` from each release to the working tree, in the middle of a run."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.cluster.replicas import operator_pods
from tests.cluster.tenant import PATIENCE, Tenant, manifest, sharing, until
from tests.environments import ROOT, UV, run
from tests.releases import RELEASES, extract
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.version import VERSION
from tpusystem_sandbox.sandbox import Sandbox

# Each host leaves a copy of the agent that started it, and the sum of a collective. A second start would
# find the copy there, and fail. The run named `held` waits until it is let go.
PROGRAM = """
import os, pathlib, shutil, time
import jax, numpy, tpusystem, tpusystem_agent
from jax.experimental.multihost_utils import process_allgather

context = tpusystem.initialize()
name = context.run_name
record = pathlib.Path("/shared", name, str(jax.process_index()))
shutil.copytree(tpusystem_agent.__path__[0], record / "agent")
print(name, "began")
(record / "token").write_text(os.environ.get("TOKEN", ""))
while name == "held" and not pathlib.Path("/shared/go").exists():
    time.sleep(0.1)
(record / "hosts").write_text(str(process_allgather(numpy.ones(1, int)).sum()))
"""
# It fails once, and the log of its second attempt takes more than one segment.
STORES = """
import os, pathlib, sys

attempt = os.environ["TPUSYSTEM_RUN_ATTEMPT"]
output = pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], f"step_{attempt}")
output.mkdir()
(output / "weights").write_bytes(bytes(range(256)) * 1000)
pathlib.Path("scratch.txt").write_text(f"of attempt {attempt}")
print("error of attempt", attempt, file=sys.stderr)
for number in range(1 if attempt == "1" else 3000):
    print(attempt, number, "\\u00e9" * 1000)
sys.exit(attempt == "1")
"""
WORKING_AGENT = ROOT / "agent" / "tpusystem_agent"


@dataclass(frozen=True)
class Moment:
    resources: dict[str, dict]
    """Systems and runs, by name."""
    processes: dict[str, list[int]]
    """Those of the system `demo`, by the pod's UID."""
    operators: list[str]
    """The file that each replica of the operator executes."""


class Upgrade:
    """A cluster that begins on a release. It has the two-host system `demo`, and `parked`, shut down."""

    def __init__(self, commit, tenant, folder):
        self.commit, self.tenant, self.sandbox = commit, tenant, tenant.sandbox
        self.source, self.packages, self.code, self.shared = folders = [
            folder / name for name in ("source", "packages", "code", "shared")
        ]
        for each in folders:
            each.mkdir()
        (self.code / "main.py").write_text(PROGRAM)
        (self.code / "stores.py").write_text(STORES)
        self.agent = self.packages / "tpusystem_agent"
        self.is_first = commit == RELEASES[0]
        """That release had no runs folders, secrets, `exec` or sessions."""

    def carry_out(self):
        self.install_the_release()
        self.start_work()
        self.before = self.observe()
        self.install_the_working_tree()
        self.after = self.observe()
        # Only new pods may take the namespace's storage up.
        self.tenant.add_storage()
        (self.shared / "go").touch()
        self.tenant.finished("queued")
        self.tenant.ready("demo")
        self.once_idle = self.observe()
        return self

    def install_the_release(self):
        options = ["--python", sys.executable, "--no-deps", "--compile-bytecode", "--target", self.packages]
        run(UV, "pip", "install", *options, extract(self.commit, self.source))
        self.sandbox.add_image(f"released:{self.commit}", self.packages)
        values = {"image": {"repository": "released", "tag": self.commit}}
        self.sandbox.install_operator(values, chart=self.source / "charts" / "tpusystem")

    def start_work(self):
        """Leaves a run in each of the phases Succeeded, Failed, Running and Queued."""
        tenant, template = self.tenant, sharing(self.shared)
        tenant.add_pool("v5e:2x4")
        tenant.add_pool("v5e:2x2", nodes=2)
        tenant.system("demo", template=template, replication={"trainBatchSize": 64})
        tenant.system("parked", topology="2x2", template=template, state="Shutdown")
        if not self.is_first:
            tenant.system("keeps", topology="2x2", template=template, runsFolder="/shared/runs")
            self.released_cli("run keeps --name=stored --max-restarts=1 --detach -- python stores.py")
        self.released_cli("run demo --name=succeeded --warm -- python main.py")
        tenant.finished(tenant.run("demo", name="failed", command=["false"]))
        tenant.run("demo", PROGRAM, name="held")
        tenant.wait_for_output("demo", "held began", count=2)
        secret = "" if self.is_first else "--secret=TOKEN"
        self.released_cli(f"run demo --name=queued --detach {secret} -- python main.py")
        if not self.is_first:
            tenant.finished("stored")
        tenant.wait("queued", lambda status: status.get("phase") == "Queued", kind="tpur")

    def install_the_working_tree(self):
        old = set(operator_pods(self.sandbox))
        self.sandbox.install_operator()
        until(lambda: not any(self.sandbox.container_pids("tpusystem", pod) for pod in old))
        # The answer shows that the new operator has taken the system over, and that the agents hear it.
        assert "main.py" in self.tenant.tpu("stacks", "demo").stdout

    def released_cli(self, words):
        command = [self.packages / "bin" / "tpusystem", "--namespace", self.tenant.namespace, *words.split()]
        environment = self.sandbox.environment() | {
            "PYTHONPATH": str(self.packages),
            "TOKEN": "of-the-release",
        }
        return run(*command, env=environment, cwd=self.code, timeout=PATIENCE).stdout

    def observe(self):
        tenant, sandbox = self.tenant, self.sandbox
        pods = [pod["metadata"] for pod in tenant.pods("demo")]
        operators = [sandbox.container_pids("tpusystem", pod)[0] for pod in operator_pods(sandbox)]
        return Moment(
            resources={each["metadata"]["name"]: each for each in tenant.list("tpusystems,tpuruns")},
            processes={pod["uid"]: tenant.pids(pod["name"]) for pod in pods},
            operators=[psutil.Process(pid).cmdline()[1] for pid in operators],
        )

    def assert_succeeded(self, name, agent, hosts=2):
        """At its first attempt, on all hosts together, and under the agent whose source is in that folder."""
        status = self.tenant.finished(name)
        assert (status["phase"], status["attempt"]) == ("Succeeded", 1), status
        for host in range(hosts):
            record = self.shared / name / str(host)
            assert (record / "hosts").read_text() == str(hosts)
            assert sources(record / "agent") == sources(agent)


@pytest.fixture(
    scope="module",
    params=[*(pytest.param(one, marks=pytest.mark.long) for one in RELEASES[:-1]), RELEASES[-1]],
)
def upgrade(request, tmp_path_factory):
    """A sandbox of its own, since the shared one has already stored what a release may not understand."""
    folder = tmp_path_factory.mktemp("upgrade")
    sandbox = Sandbox.up(folder / "sandbox", operator=False)
    request.addfinalizer(sandbox.down)
    with Tenant(sandbox) as tenant:
        yield Upgrade(request.param, tenant, folder).carry_out()


def sources(package):
    return {str(path.relative_to(package)): path.read_text() for path in package.rglob("*.py")}


def leaves(value, path=""):
    """Each plain value in a JSON document, with its path."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, child in children for leaf in leaves(child, f"{path}/{key}")}


def lost(stored, opened):
    return leaves(stored) - leaves(opened)


def test_the_cluster_began_on_the_releases_code_and_left_it(upgrade):
    def folders(moment):
        return {Path(program).parent for program in moment.operators}

    assert folders(upgrade.before) == {upgrade.packages / "bin"}
    assert folders(upgrade.after) == {Path(sys.executable).parent}
    # An operator packs the agent from the packages that it imports.
    upgrade.assert_succeeded("succeeded", upgrade.agent)
    # A release that has just been made may have the same agent.
    if upgrade.is_first:
        assert sources(upgrade.agent) != sources(WORKING_AGENT)


def test_the_run_is_undisturbed(upgrade):
    before, after = (moment.resources["demo"]["status"] for moment in (upgrade.before, upgrade.after))

    assert upgrade.after.processes == upgrade.before.processes
    for field in ("phase", "epoch", "activeRun", "pods", "slices"):
        assert not lost(before[field], after[field]), field
    upgrade.assert_succeeded("held", upgrade.agent)


def test_the_pods_and_their_agents_outlast_the_run(upgrade):
    """Changes to pods wait for the active run, so only an idle system shows that there are none."""

    def agents(moment):
        return {uid: pids[:1] for uid, pids in moment.processes.items()}

    assert agents(upgrade.once_idle) == agents(upgrade.before)


def test_a_queued_run_still_has_its_uploaded_code_and_its_secret(upgrade):
    assert "archive" in upgrade.before.resources["queued"]["spec"]
    upgrade.assert_succeeded("queued", upgrade.agent)
    assert (upgrade.shared / "queued/0/token").read_text() == ("" if upgrade.is_first else "of-the-release")


@pytest.mark.parametrize("upgrade", RELEASES[1:], indirect=True)
def test_a_runs_folder_opens_whole_from_the_old_pods_from_none_and_from_new_ones(upgrade, tmp_path):
    tenant, line = upgrade.tenant, "\u00e9" * 1000
    assert len(list(upgrade.shared.glob("runs/stored-*/worker-0/attempt-2/*.log"))) > 1

    def assert_whole(folder):
        logs = tenant.tpu("logs", "stored")
        tenant.tpu("cp", "stored:", folder)
        tenant.tpu("cp", "stored:scratch.txt", folder)

        assert logs.stdout.splitlines() == [f"1 0 {line}", *(f"2 {number} {line}" for number in range(3000))]
        assert "error of attempt 1" in logs.stderr and "error of attempt 2" in logs.stderr
        assert {
            str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        } == {
            "step_1/weights": bytes(range(256)) * 1000,
            "step_2/weights": bytes(range(256)) * 1000,
            "scratch.txt": b"of attempt 2",
        }

    assert_whole(tmp_path / "old pods")
    tenant.tpu("shutdown", "keeps")
    assert_whole(tmp_path / "no pods")
    tenant.tpu("init", "keeps")
    assert_whole(tmp_path / "new pods")


@pytest.mark.parametrize("upgrade", RELEASES[1:], indirect=True)
def test_a_working_folder_comes_from_all_of_the_old_pods(upgrade, tmp_path):
    tenant, gate = upgrade.tenant, upgrade.shared / "parts-may-end"
    script = (
        "mkdir preds; touch preds/$TPU_WORKER_ID; echo written; "
        f"until [ -e /shared/{gate.name} ]; do sleep 0.1; done"
    )
    tenant.run("demo", name="parts", command=["sh", "-c", script])
    tenant.wait_for_output("demo", "written", count=2)

    tenant.tpu("cp", "parts:preds", tmp_path / "running")
    gate.touch()
    tenant.finished("parts")
    tenant.tpu("cp", "parts:preds", tmp_path / "finished")

    for folder in ("running", "finished"):
        assert sorted(path.name for path in (tmp_path / folder).iterdir()) == ["0", "1"]


@pytest.mark.parametrize("upgrade", RELEASES[1:], indirect=True)
def test_a_download_from_the_old_pods_brings_no_earlier_runs_result(upgrade, tmp_path):
    tenant = upgrade.tenant
    for name, script in (("writes", "echo first > left-behind"), ("writes-nothing", "true")):
        tenant.finished(tenant.run("demo", name=name, command=["sh", "-c", script], workingDir="/tmp"))
        if name == "writes":
            tenant.tpu("cp", "writes:left-behind", tmp_path / "its own")
    as_the_latest = tenant.tpu("cp", "writes-nothing:left-behind", tmp_path, check=False)
    tenant.finished(tenant.run("demo", command=["true"]))
    as_an_earlier_one = tenant.tpu("cp", "writes-nothing:left-behind", tmp_path, check=False)

    assert (as_the_latest.returncode, as_an_earlier_one.returncode) == (1, 1)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("its own", "first\n")]


@pytest.mark.parametrize("name", ["succeeded", "failed"])
def test_a_finished_run_keeps_its_record(upgrade, name):
    stored = upgrade.before.resources[name]["status"]

    assert stored["phase"] == name.title()
    assert not lost(stored, upgrade.tenant.status(name, "tpur"))


@pytest.mark.parametrize("name", ["demo", "parked", "succeeded", "failed", "held", "queued"])
def test_a_stored_resource_opens_whole(upgrade, name):
    tenant, stored = upgrade.tenant, upgrade.before.resources[name]
    kind, dry_run = stored["kind"], ["--dry-run=server", "--output=json"]
    # The operator has moved the real status on, so the API server is asked what it would keep of this one.
    patch = json.dumps([{"op": "replace", "path": "/status", "value": stored["status"]}])

    patched = tenant.kubectl(
        "patch", kind, name, "--subresource=status", "--type=json", "-p", patch, *dry_run
    )
    created = tenant.apply(manifest(kind, "copy", stored["spec"]), *dry_run)
    parsed = {"TPUSystem": TPUSystem, "TPURun": TPURun}[kind].model_validate(stored).to_resource()

    for opened in (json.loads(patched.stdout), parsed):
        assert not lost(stored["spec"], opened["spec"])
        assert not lost(stored["status"], opened["status"])
    assert not lost(stored["spec"], json.loads(created.stdout)["spec"])


def test_the_old_agents_take_a_new_run(upgrade):
    tenant, name = upgrade.tenant, "new"
    pods = tenant.pod_uids("demo")

    done = tenant.tpu("run", "demo", f"--name={name}", "--", "python", "main.py", cwd=upgrade.code)

    assert done.stderr.count("shut the system down and start it again") == 1
    upgrade.assert_succeeded(name, upgrade.agent)
    assert tenant.pod_uids("demo") == pods


def test_what_the_old_agents_cannot_do_is_refused_with_the_way_out(upgrade):
    tenant = upgrade.tenant

    reached = tenant.tpu("exec", "demo", "--", "true", check=False)
    set_up = tenant.tpu("run", "demo", "--no-files", "--setup=true", "--", "true", check=False)
    session = tenant.tpu("python", "demo", "--no-files", input="1", check=False)
    warm = tenant.tpu("run", "demo", "--no-files", "--warm", "--", "python", "-m", "this", check=False)

    assert bool(reached.returncode) == upgrade.is_first
    assert set_up.returncode and session.returncode and warm.returncode
    for result in (reached, set_up, session, warm):
        assert not result.returncode or "shut the system down and start it again" in result.stderr
    assert tenant.tpu("logs", "succeeded").stdout.count("succeeded began") == 1


def test_doctor_names_the_old_agents_and_the_way_out(upgrade):
    findings = json.loads(upgrade.tenant.tpu("doctor", "--output=json").stdout)["findings"]

    summary, advice = (one["message"] for one in findings if one["subject"] == "Versions")
    assert f"operator {VERSION}, CRDs {VERSION}" in summary and "older" in summary
    assert "demo" in advice and "`kubectl tpu shutdown` and `init`" in advice


def test_the_old_agents_answer_a_check(upgrade):
    checks = json.loads(upgrade.tenant.tpu("check", "demo", "--output=json").stdout)

    assert {"Arithmetic", "AllReduce"} <= {check["name"] for check in checks if check["passed"]}


def test_a_replacement_pod_gets_the_old_agent_and_works(upgrade):
    tenant = upgrade.tenant
    epoch = tenant.ready("demo")["epoch"]
    deleted, kept = (pod["metadata"] for pod in tenant.pods("demo"))

    tenant.kubectl("delete", "pod", deleted["name"], "--wait=false")
    tenant.ready("demo", after_epoch=epoch)

    assert tenant.pod_uids("demo") & {deleted["uid"], kept["uid"]} == {kept["uid"]}
    upgrade.assert_succeeded(tenant.run("demo", PROGRAM), upgrade.agent)


def test_the_released_client_drives_the_new_operator_and_the_new_agent(upgrade):
    upgrade.released_cli("init parked")
    output = upgrade.released_cli("run parked --name=unparked --warm -- python main.py")
    upgrade.assert_succeeded("unparked", WORKING_AGENT, hosts=1)
    for command in ("check", "topology", "status", "shutdown"):
        upgrade.released_cli(f"{command} parked")

    assert "unparked began" in output
    assert upgrade.tenant.status("parked")["phase"] == "Shutdown"
