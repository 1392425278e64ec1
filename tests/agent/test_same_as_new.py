"""Whatever ran before it, and however it starts, a run gives what it gives Fresh on a new pod."""

import itertools
import random
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import tpusystem_agent
from benchmarks.soak.same_as_new import changes
from benchmarks.soak.same_as_new.histories import history
from benchmarks.soak.same_as_new.project import OUTPUT_FOLDER, ProjectRun, install_image
from benchmarks.soak.same_as_new.search import RunOutcome, search
from tests.agent.pod import Pod
from tpusystem.model import archive
from tpusystem.model.reports import Reason

pytestmark = pytest.mark.slow

SEED = 0
WITHOUT_JAX = ProjectRun(("import toolkit",))


class OneHost:
    def __init__(self, folders, image):
        self._folders, self._image = folders, image
        self._pod = self._new_pod()

    def run(self, run, start):
        pod = self._pod
        packed = archive.pack(archive.File(path, content) for path, content in run.all_files.items())
        pod.operator.chunks = packed.chunks
        for name, value in run.secrets.items():
            (pod.folder / "secrets" / name).write_text(value)
        fields = {"env": dict(run.env), "secrets": tuple(run.secrets), "archive": packed.name}
        fields |= {"requirements": run.requirements, "setup": run.setup}
        pod.submit(*run.command, warm=start == "Warm", primed=start == "Primed", **fields)
        if pod.operator.order.program.starts_together:
            pod.release()
        result = pod.result()
        folders = (Path(line.split()[-1]) for line in result.err if line.startswith(OUTPUT_FOLDER))
        files = {path.name: path.read_text() for folder in folders for path in folder.iterdir()}
        out, err = (
            [line.replace(str(pod.folder), "") for line in lines] for lines in (result.out, result.err)
        )
        fault = result.report.fault
        refusal = fault.message if fault and fault.reason is Reason.START_FAILED else None
        return RunOutcome({"0": out}, {"0": err}, files, result.exit_code, refusal)

    def replace_a_pod(self):
        self.close()
        self._pod = self._new_pod()

    def agents(self):
        return [psutil.Process(self._pod.process.pid)]

    def close(self):
        self._pod.__exit__()

    def _new_pod(self):
        (folder := next(self._folders)).mkdir()
        return Pod(folder, PYTHONPATH=str(self._image)).start()


def play(tmp_path, turns, tell=print):
    install_image(image := tmp_path / "image")
    folders = map(tmp_path.joinpath, map(str, itertools.count()))

    def on_a_new_pod(run):
        with closing(OneHost(folders, image)) as new:
            return new.run(run, "Fresh")

    with closing(OneHost(folders, image)) as host:
        return search(turns, host, on_a_new_pod, tell)


def test_every_run_of_a_short_history_is_the_same_as_on_a_new_pod(tmp_path):
    kinds = {name: changes.OF_IMPORTS[name] for name in ("a secret", "a package's variable")}

    findings = play(tmp_path, history(WITHOUT_JAX, kinds, random.Random(SEED)))

    assert not findings.complaints, "\n\n".join(findings.complaints)
    assert findings.counts.keys() >= {"primed", "started over", "warm"}


@pytest.mark.long
@pytest.mark.parametrize(
    ("plain", "kinds", "shortcuts"),
    [
        (WITHOUT_JAX, changes.OF_IMPORTS, {"primed", "started over", "warm", "pod replaced"}),
        (changes.WITH_JAX, changes.OF_JAX, {"primed", "started over", "warm", "refused"}),
        (WITHOUT_JAX, changes.OF_ENVIRONMENTS, {"primed", "warm", "environment reused"}),
    ],
    ids=["imports", "jax", "environments"],
)
def test_every_run_of_a_history_is_the_same_as_on_a_new_pod(tmp_path, plain, kinds, shortcuts):
    findings = play(tmp_path, history(plain, kinds, random.Random(SEED)))

    assert not findings.complaints, "\n\n".join(findings.complaints)
    assert findings.counts.keys() >= shortcuts


# Each is added to the end of one of the agent's modules.
PRIMED_ALWAYS_GOES_ON = (
    "injected/imports/trial.py",
    "Trial.next_import = lambda self, _: self._waiting[0][0].seen if self._waiting else None",
)
PRIMED_KEEPS_SECRETS = (
    "supervisor/starting/priming/recipe.py",
    "_for_runs_like = Recipe.for_runs_like\n"
    "Recipe.for_runs_like = lambda run, *rest: _for_runs_like(replace(run, secrets=()), *rest)",
)
WARM_NEVER_REFUSES = ("launchers/runtime/warm.py", "_WarmRefusals.refuse = lambda *_: None")
ONLY_THE_REQUIREMENTS_FILE_COUNTS = (
    "supervisor/starting/dependencies/inputs.py",
    "Inputs.with_paths = lambda self, *_: replace(self, paths=('requirements.txt',))",
)
SETUP_IGNORES_SECRETS = ("supervisor/starting/dependencies/inputs.py", "state_of_secrets = lambda *_: {}")


class Caught(Exception):
    pass


@pytest.mark.long
@pytest.mark.parametrize(
    ("bug", "start", "kind", "symptom"),
    [
        (PRIMED_ALWAYS_GOES_ON, "Primed", "a package's variable", r"the image \('a'"),
        (PRIMED_KEEPS_SECRETS, "Primed", "a secret", "other runs' secrets: 1"),
        (WARM_NEVER_REFUSES, "Warm", "64 bits", "float32"),
        (ONLY_THE_REQUIREMENTS_FILE_COUNTS, "Fresh", "requirements", "greeting"),
        (SETUP_IGNORES_SECRETS, "Fresh", "setup", "built"),
    ],
    ids=["primed goes on", "primed keeps secrets", "warm goes on", "stale wheel", "stale login"],
)
def test_the_search_catches_a_planted_bug(tmp_path, bug, start, kind, symptom):
    agent = shutil.copytree(Path(tpusystem_agent.__file__).parent, tmp_path / "image" / "tpusystem_agent")
    module, lines = bug
    with (agent / module).open("a") as source:
        print(lines, file=source)
    variants = {**changes.OF_IMPORTS, **changes.OF_JAX, **changes.OF_ENVIRONMENTS}[kind]
    plain = changes.WITH_JAX if kind in changes.OF_JAX else WITHOUT_JAX
    turns = [replace(turn, start=start) for turn in history(plain, {kind: variants}, random.Random(SEED))]

    def stop_at_a_difference(text):
        if text.startswith("--- new pods"):
            raise Caught(text)

    with pytest.raises(Caught, match=rf"(?m)^\+.*{symptom}"):
        play(tmp_path, turns, stop_at_a_difference)
