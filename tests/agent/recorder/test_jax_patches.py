"""The recorder and the profiler in real JAX: the pinned release, and the oldest that is supported."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.environments import ROOT, UV, Environment, run
from tpusystem_agent import notices

pytestmark = pytest.mark.slow

WAYS = ("jit", "custom", "ahead of time", "eager", "donating", "effects", "pmap", "large", "debug_nans")

TRACES_ITSELF = """
import glob, json, socket, sys
from tpusystem_agent import jax_hooks
jax_hooks.install()
import jax

jax.devices()
peer = socket.socket(socket.AF_UNIX)
peer.connect(*glob.glob(f"{sys.argv[1]}/*.profiler"))
answers = peer.makefile("rb")
answers.readline()
peer.sendall(b'{"seconds": 0.1}\\n')
print(b"/host:CPU" in answers.read(json.loads(answers.readline())["size"]))
with jax.profiler.trace(sys.argv[1]):
    pass
"""


@pytest.fixture(scope="module", params=["pinned", "0.6.2"])
def python(request, tmp_path_factory):
    if request.param == "pinned":
        return sys.executable
    older = Environment(tmp_path_factory.mktemp("jax") / "older")
    run(UV, "pip", "install", "--python", older.python, f"jax=={request.param}", cwd=older.folder)
    return older.python


def test_every_launch_is_counted_once_and_the_program_notices_nothing(python, tmp_path):
    variables = {
        "PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}",
        "JAX_NUM_CPU_DEVICES": "2",
        "TPUSYSTEM_RUN_NAME": "train",
        notices.FOLDER: str(tmp_path),
    }

    done = run(python, Path(__file__).with_name("launching.py"), env=os.environ | variables)

    assert json.loads(done.stdout.splitlines()[-1]) == dict.fromkeys(WAYS, 3) | {
        "state": "Alive",
        "tree": "PyTreeDef({'rest': (None, [*]), 'sum': *})",
        "last": "nested(float32[2,4])",
        "custom node": [8, "kept"],
        "value": 24,
        "compiling": True,
        "compiled for long": True,
        "large is freed": True,
        "nan raises": True,
    }


def test_a_process_gives_a_trace_and_can_then_take_its_own(python, tmp_path_factory):
    # A socket's path must be short.
    folder = tmp_path_factory.mktemp("p")
    variables = {"PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}", notices.FOLDER: str(folder)}

    done = run(python, "-c", TRACES_ITSELF, folder, env=os.environ | variables)

    assert done.stdout == "True\n" and list(folder.rglob("*.xplane.pb"))
