"""Nothing leaked: a run's marked secret shows in no later run, and in no object, log or file of the cluster.

Each run of a seeded history searches its pod, and then is careless with a secret of its own.
TPUSYSTEM_TEST_SEEDS=20 tries more orders.
"""

import base64
import io
import json
import os
import random
import re
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress

import pytest

from tests.cluster.secrets import leaking
from tests.cluster.tenant import sharing

SEEDS = int(os.environ.get("TPUSYSTEM_TEST_SEEDS", "2"))
BASE64 = re.compile(rb"[A-Za-z0-9+/]{24,}={0,2}")
# Each kind's flags, and the actions of its first and its second run. Only a success primes an interpreter.
KINDS = {
    "Fresh": (["--stall-timeout=8"], ["be_careless stall", "be_careless fail"]),
    "Primed": (["--primed"], ["be_careless compute", "be_careless fail"]),
    "Warm": (["--warm"], ["be_careless compute fail", "be_careless"]),
    "setup": (["--setup=python leaking.py TOKEN log_in"], ["be_careless", "fail"]),
    "session": ([], ["be_careless fail"]),
}


def marks_in(data, depth=3):
    """Also in what is encoded or compressed, as a Secret's data and a run's excerpts and outputs are."""
    found = {mark.decode() for mark in leaking.MARKED.findall(data)}
    for text in BASE64.findall(data) if depth else ():
        with suppress(ValueError):
            found |= marks_in(decoded := base64.b64decode(text), depth - 1)
            with suppress(zlib.error):
                found |= marks_in(zlib.decompress(decoded, 32 + zlib.MAX_WBITS), depth - 1)
            with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(decoded)) as archive:
                found |= marks_in(b"\n".join(map(archive.read, archive.namelist())), depth - 1)
    return found


class History:
    def __init__(self, tenant, folder, seed):
        self.tenant, self.folder, self.random = tenant, folder, random.Random(seed)
        self.owners, self.leaks, self.shown = {}, set(), []
        self.code = folder / "code"
        self.code.mkdir()
        shutil.copy(leaking.__file__, self.code)

    def new_mark(self, owner):
        mark = f"MARK{self.random.getrandbits(64):016x}"
        self.owners[mark] = owner
        return mark

    def tpu(self, *words, variables=None, **options):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in (variables or {}).items():
                patch.setenv(name, value)
            return self.tenant.tpu(*words, cwd=self.code, check=False, **options)

    def run(self, kind, actions):
        name = f"{kind.lower()}-{len(self.owners)}"
        # Under one name, a secret would overwrite the traces of the last. Only equal setups are reused.
        variable, mark = "TOKEN" if kind == "setup" else f"TOKEN_{len(self.owners)}", self.new_mark(name)
        flags, words = ["demo", f"--secret={variable}", *KINDS[kind][0]], [variable, *actions.split()]
        if kind == "session":
            cell = f"import leaking\nleaking.main(*{words})"
            done = self.tpu("python", *flags, input=cell, variables={variable: mark})
        else:
            command = ["--", "python", "leaking.py", *words]
            done = self.tpu("run", *flags, f"--name={name}", *command, variables={variable: mark})
            self.shown.append(done.stdout + done.stderr)
        assert bool(done.returncode) == actions.endswith(("fail", "stall")), done.stdout + done.stderr
        # The search is known to work, because it finds the run's own secret.
        assert ("environment", mark) in self.note_findings(name, done, mark)
        if actions.endswith(("fail", "stall")) and kind != "session":
            self.shown.append(self.tpu("why", name).stdout)
        self.note(f"exec after {name}", self.tpu("exec", "demo", "--", "env").stdout.encode())

    def search(self, name, *command):
        self.note_findings(name, self.tpu(*command, "--", "python", "leaking.py", "NONE"))

    def note_findings(self, searcher, done, own=None):
        line = re.search("^found (.*)", done.stdout, re.MULTILINE)
        assert line, done.stdout + done.stderr
        found = [(place, backwards[::-1]) for place, backwards in json.loads(line[1])]
        self.leaks |= {(self.owners[mark], f"{searcher}: {place}") for place, mark in found if mark != own}
        return found

    def note(self, place, data):
        self.leaks |= {(self.owners[mark], place) for mark in marks_in(data) if mark in self.owners}

    def search_the_cluster(self, runs_folder):
        tenant, report = self.tenant, self.folder / "report.tar.gz"
        for kind in ("tpuruns", "tpusystems", "pods", "events", "configmaps", "secrets"):
            self.note(kind, json.dumps(tenant.list(kind)).encode())
        self.note("the pods' logs", tenant.output("demo").encode())
        self.note("what the CLI showed", "".join(self.shown).encode())
        for path, data in leaking.files_in(runs_folder):
            self.note("the runs folder", path.encode() + data)
        tenant.tpu("report", "--program-output", "-f", report)
        with tarfile.open(report) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                self.note("a bug report", archive.extractfile(member).read())


@pytest.mark.parametrize(
    ("seed", "kinds"),
    [
        pytest.param(0, ["Fresh", "Primed"], id="small"),
        *(
            pytest.param(seed, list(KINDS), id=f"whole-{seed}", marks=pytest.mark.long)
            for seed in range(SEEDS)
        ),
    ],
)
def test_a_secret_shows_in_no_later_run_and_nowhere_in_the_cluster(tenant, tmp_path, seed, kinds):
    (runs_folder := tmp_path / "runs").mkdir()
    runs_folder.chmod(0o777)
    tenant.add_pool("v6e:2x2")
    tenant.system("demo", "v6e", "2x2", template=sharing(runs_folder), runsFolder="/shared")
    history = History(tenant, tmp_path, seed)

    for kind in history.random.sample(kinds, len(kinds)):
        for actions in KINDS[kind][1]:
            history.run(kind, actions)
    history.search("a run with no secret", "run", "demo", "--primed")
    history.search("exec", "exec", "demo")
    # Plain text, which must be found wherever a secret would be if it were not hidden.
    plain = history.new_mark("no secret")
    history.tpu("run", "demo", "--", "python", "-c", f"print({plain[::-1]!r}[::-1])")
    history.search_the_cluster(runs_folder)

    with_plain_text = {place for owner, place in history.leaks if owner == "no secret"}
    assert not sorted(leak for leak in history.leaks if leak[0] != "no secret")
    assert with_plain_text >= {"tpuruns", "the pods' logs", "the runs folder", "a bug report"}
    stalled = next(run for run in tenant.list("tpuruns") if run["status"].get("reason") == "Stalled")
    assert "***" in json.dumps(stalled["status"]["failure"]["stacks"])
