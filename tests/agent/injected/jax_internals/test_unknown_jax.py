"""A copy of real JAX in which the names that we rely on have changed."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.pod import Pod
from tests.environments import run
from tpusystem.model.reports import NoticeReason
from tpusystem.remote import profiles
from tpusystem.remote.frames import Refusal
from tpusystem.remote.requests import Action, Request

pytestmark = pytest.mark.slow

RENAMED = {"compiler.py": "compile_time_secs", "profiler.py": "_profile_state"}
PROGRAM = "import jax, time; print(jax.jit(lambda x: x + 1)(1), flush=True); time.sleep(3600)"


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    where = run(sys.executable, "-c", "import importlib.util as it; print(it.find_spec('jax').origin)").stdout
    installed, copy = Path(where).parent, tmp_path_factory.mktemp("future")
    shutil.copytree(installed, copy / "jax")
    for name, word in RENAMED.items():
        path = copy / "jax" / "_src" / name
        path.write_text(re.sub(rf"\b{word}\b", f"new_{word}", path.read_text()))
    with Pod(tmp_path_factory.mktemp("pod"), PYTHONPATH=str(copy)) as own:
        yield own.start()


@pytest.mark.parametrize("start", [{}, {"warm": True}, {"primed": True}], ids=["Fresh", "Warm", "Primed"])
def test_the_run_goes_on_and_is_told_what_it_goes_without(pod, start):
    pod.submit("python", "program.py", files={"program.py": PROGRAM}, **start)
    pod.wait_for_output("2")
    request = Request(Action.PROFILE, uid=pod.operator.order.program.uid)
    with pytest.raises(Refusal, match=r"goes without `kubectl tpu profile`.* does not know JAX \d"):
        profiles.main_process(request, pod.work)
    pod.stop(0)

    [notice] = pod.result().report.attempt.notices
    assert notice.reason is NoticeReason.UNKNOWN_JAX
    assert "`kubectl tpu profile` and the pod's compilation cache" in notice.message
