"""Whatever ran before it, and however it starts, a run gives what it gives Fresh on a new pod."""

import itertools
import random
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from benchmarks.soak.same_as_new import changes
from benchmarks.soak.same_as_new.histories import history
from benchmarks.soak.same_as_new.project import OUTPUT_FOLDER, install_image
from benchmarks.soak.same_as_new.search import Outcome, search
from tests.agent.pod import Pod
from tpusystem.model import archive
from tpusystem.model.reports import Reason

pytestmark = pytest.mark.slow

SEED = 0


class OneHost:
    def __init__(self, folders, image):
        self._folders, self._image = folders, image
        self._pod = self._new_pod()

    def run(self, run, start):
        pod = self._pod
        packed = archive.pack(archive.File(path, content) for path, content in run.all_files.items())
        pod.operator.pieces = packed.pieces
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
        return Outcome({"0": out}, {"0": err}, files, result.exit_code, refusal)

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


@pytest.mark.parametrize(
    ("plain", "kinds", "shortcuts"),
    [
        (changes.WITHOUT_JAX, changes.OF_IMPORTS, {"primed", "started over", "warm", "pod replaced"}),
        (changes.WITH_JAX, changes.OF_JAX, {"primed", "started over", "warm", "refused"}),
        (changes.WITHOUT_JAX, changes.OF_ENVIRONMENTS, {"primed", "warm", "environment reused"}),
    ],
    ids=["imports", "jax", "environments"],
)
def test_every_run_of_a_history_is_the_same_as_on_a_new_pod(tmp_path, plain, kinds, shortcuts):
    install_image(image := tmp_path / "image")
    folders = map(tmp_path.joinpath, map(str, itertools.count()))

    def on_a_new_pod(run):
        with closing(OneHost(folders, image)) as new:
            return new.run(run, "Fresh")

    with closing(OneHost(folders, image)) as host:
        findings = search(history(plain, kinds, random.Random(SEED)), host, on_a_new_pod, print)

    assert not findings.complaints, "\n\n".join(findings.complaints)
    assert findings.counts.keys() >= shortcuts
