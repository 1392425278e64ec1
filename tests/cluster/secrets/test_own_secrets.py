"""Each run has its submitter's value, on systems that people with only the chart's roles share."""

import base64
import json
import time
from types import SimpleNamespace

import pytest

import tpusystem
from tests.cluster.secrets.test_nothing_leaked import marks_in
from tests.cluster.tenant import manifest, until, workers
from tpusystem.api.own_secrets import OwnSecrets
from tpusystem.client.errors import Forbidden, NotFound
from tpusystem.client.systems import sealing_keys
from tpusystem.model import labels

# Backwards, so that it is not hidden.
SHOW = ["python", "-c", "import os; print(os.environ['TOK'][::-1])"]
SHOW_AND_WAIT = ["sh", "-c", '"$@"; [ "$TPUSYSTEM_RUN_ATTEMPT" = 2 ] || sleep 600', "sh", *SHOW]


class Person:
    def __init__(self, tenant, folder, *roles):
        self.tenant, self.folder, self.kubeconfig = tenant, folder, str(tenant.kubeconfig_for(folder, *roles))
        self.client = tpusystem.connect(kubeconfig=self.kubeconfig)

    def tpu(self, *words, value=None, **options):
        """With `value` as TOK in their shell."""
        with pytest.MonkeyPatch.context() as patch:
            if value:
                patch.setenv("TOK", value)
            return self.tenant.tpu("--kubeconfig", self.kubeconfig, *words, cwd=self.folder, **options)

    def submit(self, *words, value=None):
        self.tpu("run", *words, "--no-files", "--detach", "--secret=TOK", "--", *SHOW, value=value)

    def seen_by(self, name):
        (run := self.client.get_run(name)).wait(self.tenant.patience)
        return [line.text[::-1] for line in run.output()]


@pytest.fixture(scope="module")
def people(module_tenant, tmp_path_factory):
    module_tenant.add_pool("v6e:2x2")
    spec = {"accelerator": "v6e", "topology": "2x2"}
    module_tenant.apply(manifest("TPUSystem", "demo", spec, labels={"team": "x"}))
    folder = tmp_path_factory.mktemp("people")
    roles = ("edit", "develop"), ("develop", "edit"), ("edit",)
    return [Person(module_tenant, folder, *theirs) for theirs in roles]


def test_queued_runs_sweeps_restarts_and_reruns_have_their_submitters_value(module_tenant, people):
    first, second, third = people
    blocker = first.client.run("demo", SHOW_AND_WAIT, secrets={"TOK": "the first's, in Python"})
    assert next(blocker.output()).text[::-1] == "the first's, in Python"
    first.submit("demo", "--name=queued", value="the first's")
    second.submit("--on=team=x", "--name=swept", "--sweep=n=0,1", "-e", "N={n}", value="the second's")
    assert second.client.secrets("demo").list() == []
    second.tpu("secret", "set", "demo", "TOK", input="everybody's")
    third.submit("demo", "--name=shared")
    assert "TOK" not in first.tpu("exec", "demo", "--", "env").stdout

    module_tenant.kubectl("delete", "pod", workers(module_tenant.status("demo"))[0]["pod"], "--wait=false")

    assert blocker.wait(module_tenant.patience).attempt == 2
    assert set(first.seen_by(blocker.name)) == {"the first's, in Python"}
    assert first.seen_by("queued") == ["the first's"]
    assert first.seen_by("swept-0") == first.seen_by("swept-1") == ["the second's"]
    assert first.seen_by("shared") == ["everybody's"]
    assert second.tpu("rerun", "queued", value="the rerunner's").stdout[::-1] == "\nthe rerunner's"
    assert third.tpu("rerun", "queued").stdout[::-1] == "\neverybody's"

    spec = module_tenant.get("tpur", "queued")["spec"]
    del spec["owner"]
    module_tenant.apply(manifest("TPURun", "copied", spec))
    assert "somebody else submitted" in module_tenant.finished("copied")["message"]


def test_outputs_that_hold_a_secret_do_not_travel_with_the_run(module_tenant, people):
    saves = ["sh", "-c", 'env > "$TPUSYSTEM_OUTPUT_DIR/variables"']
    # As constants they would be in this file's bytecode, where the search for leaks could find them.
    secret, plain = (f"MARK{digit * 16}" for digit in "01")
    client = people[0].client

    for run in (
        client.run("demo", saves, secrets={"TOK": secret}),
        client.run("demo", saves, env={"A": plain}),
    ):
        run.wait(module_tenant.patience)
    module_tenant.wait(run.name, lambda status: "smallOutputs" in status, kind="tpur")

    statuses = [run["status"] for run in module_tenant.list("tpuruns")]
    assert marks_in(json.dumps(statuses).encode()) == {plain}


def test_a_value_that_cannot_be_had_is_refused_before_the_run_exists(module_tenant, people):
    first, _, third = people
    before = len(module_tenant.list("tpuruns"))

    with pytest.raises(NotFound, match=r"has no secret OTHER\..*Export OTHER"):
        first.client.run("demo", SHOW, secrets=["OTHER"])
    with pytest.raises(Forbidden, match="unset the variable"):
        third.client.run("demo", SHOW, secrets={"TOK": "the third's"})

    assert len(module_tenant.list("tpuruns")) == before


def test_keys_are_stored_before_they_are_used_and_go_when_no_run_needs_them(tenant, monkeypatch):
    def submit(**fields):
        return client.run("down", SHOW, secrets={"TOK": "value"}, **fields)

    def stored():
        data = tenant.get("secret", labels.secret_name("down"))["data"]
        return {name: base64.b64decode(value) for name, value in data.items()}

    def can_be_opened(run):
        spec = run.resource["spec"]
        sealed = OwnSecrets.model_validate(spec["ownSecrets"]).for_system("down")
        key = stored().get(sealed.key_name)
        return key is not None and sealed.open(key, spec["owner"]) == {"TOK": "value"}

    tenant.system("down", state="Shutdown")
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)
    client.secrets("down").set("SHARED", "kept")
    waiting, start = submit(), time.time()
    ended = []
    for hours in range(2, 14, 2):
        before = stored()
        with monkeypatch.context() as patch:
            patch.setattr(sealing_keys, "time", SimpleNamespace(time=lambda now=start + hours * 3600: now))
            ended.append(run := submit(cancel=True))
            after = stored()
            submit(cancel=True)
        assert run.resource["spec"]["ownSecrets"]["systems"]["down"]["name"] in before
        assert stored() == after
        until(lambda run=run: run.status().finished)

    assert can_be_opened(waiting)
    # The first shares its key with the run that waits.
    assert list(map(can_be_opened, ended)) == [True, False, False, False, True, True]
    assert stored()["SHARED"] == b"kept"


def test_new_code_is_chosen_as_the_first_runs_was(module_tenant, people, tmp_path):
    def files(*words):
        return module_tenant.tpu(*words, cwd=tmp_path).stdout.split()

    for name in ("main.py", "private.txt", "ignored.bin"):
        (tmp_path / name).write_text(name)
    (tmp_path / ".tpuignore").write_text("*.bin\n")
    files("run", "demo", "--name=most", "--exclude=private.*", "--include=ignored.bin", "--", "ls")
    files("run", "demo", "--name=few", "--no-files", "--include=main.py", "--", "ls")
    (tmp_path / "new.py").write_text("")
    [unchanged] = files("rerun", "most", "--detach")
    module_tenant.finished(unchanged)

    assert files("rerun", unchanged, "--new-code") == ["ignored.bin", "main.py", "new.py"]
    assert files("rerun", "few", "--new-code", "--include=new.py") == ["main.py", "new.py"]


def test_a_warm_run_gets_piped_input_from_an_agent_whose_memory_is_closed(people):
    (people[0].folder / "reads.py").write_text("import sys; print(sys.stdin.read().upper())")
    flags = "--warm", "-i", "--no-files", "--include=reads.py"

    assert "PIPED" in people[0].tpu("run", "demo", *flags, "--", "python", "reads.py", input="piped").stdout
