"""Real JAX, in which the names that we rely on have changed."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.pod import Pod
from tests.environments import ROOT, run
from tpusystem.model.reports import NoticeReason
from tpusystem.remote import profiles
from tpusystem.remote.frames import Refusal
from tpusystem.remote.requests import Action, Request
from tpusystem_agent.local_cache import pod_cache

pytestmark = pytest.mark.slow

RENAMED = {"_src/compiler.py": "compile_time_secs", "_src/profiler.py": "_profile_state"}
RENAMED_FOR_EVERY_FEATURE = RENAMED | {
    "_src/api.py": "clean_up",
    "_src/distributed.py": "_jax(?=\\.)",
    "_src/xla_bridge.py": "_init_backend",
    "experimental/multihost_utils.py": "reached_preemption_sync_point",
}
FEATURES = {
    "a quick join",
    "a quick stop",
    "a quick exit after a failure",
    "the check of its processes' exits",
    "the flight recorder",
    "`kubectl tpu profile`",
    "the pod's compilation cache",
    "primed imports",
}
FOR_CHECKPOINTS = {
    "the check of Orbax's folders",
    "the counting of its checkpoints",
    "multi-tier checkpoints",
}
PROGRAM = "import jax, time; print(jax.jit(lambda x: x + 1)(1), flush=True); time.sleep(3600)"


def copy_of_jax(folder, renamed):
    """`renamed` has the words that change, by their file. The other files keep their bytecode."""
    where = run(sys.executable, "-c", "import importlib.util as it; print(it.find_spec('jax').origin)").stdout
    shutil.copytree(Path(where).parent, folder / "jax")
    for name, words in renamed.items():
        path = folder / "jax" / name
        path.write_text(re.sub(rf"\b({words})\b", r"new_\1", path.read_text()))
    return folder


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    copy = copy_of_jax(tmp_path_factory.mktemp("future"), RENAMED)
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


def test_a_program_runs_on_a_jax_that_no_patch_fits(tmp_path):
    copy = copy_of_jax(tmp_path / "future", RENAMED_FOR_EVERY_FEATURE)
    distributed = copy / "jax/_src/distributed.py"
    distributed.write_text(distributed.read_text().replace("import _jax", "import _jax as new__jax"))
    program = "import jax.experimental.multihost_utils; print(jax.jit(lambda x: x + 1)(1))"

    with Pod(tmp_path) as pod:
        result = pod.start().run("python", "-c", program, env={"PYTHONPATH": str(copy)})

    assert (result.out, result.exit_code) == (["2"], 0), result.err
    said = {notice.reason: notice.message for notice in result.report.attempt.notices}
    assert said.keys() == {NoticeReason.UNKNOWN_JAX, NoticeReason.RECORDER_OFF}
    assert all(feature in said[NoticeReason.UNKNOWN_JAX] for feature in FEATURES)


def test_any_one_name_that_moves_costs_whole_features_and_breaks_no_import(tmp_path):
    variables = {"PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}", pod_cache.FOLDER: str(tmp_path)}

    done = run(
        sys.executable, Path(__file__).with_name("moving.py"), env=os.environ | variables, cwd=tmp_path
    )

    outcomes = json.loads(done.stdout)
    assert not any(outcome["half patched"] for outcome in outcomes.values())
    assert outcomes.pop("nothing")["off"] == []
    assert [name for name, outcome in outcomes.items() if not outcome["off"]] == []
    lost = {feature for outcome in outcomes.values() for feature in outcome["off"]}
    assert lost == {*FEATURES, *FOR_CHECKPOINTS, "its findings"}
