"""The recorder in real JAX: the pinned release, and the oldest that is supported."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.environments import ROOT, UV, Environment, run
from tpusystem_agent import notices

pytestmark = pytest.mark.slow

WAYS = ("jit", "custom", "ahead of time", "eager", "donating", "effects", "pmap", "large", "debug_nans")


@pytest.fixture(params=["pinned", "0.6.2"])
def python(request, tmp_path):
    if request.param == "pinned":
        return sys.executable
    older = Environment(tmp_path / "older")
    run(UV, "pip", "install", "--python", older.python, f"jax=={request.param}", cwd=tmp_path)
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
