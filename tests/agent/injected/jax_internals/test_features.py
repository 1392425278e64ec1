import os
import subprocess
import sys

import pytest

from tests.agent.hosts import notices_in
from tests.environments import run
from tpusystem_agent.ipc.environment import EPOCH_DIR

PROGRAM = """
import gc
from tpusystem_agent.injected import hooks
hooks.install()
{before}
before = gc.isenabled(), gc.get_freeze_count() > 2000
try:
    import jax
except ImportError:
    pass
print(before == (gc.isenabled(), gc.get_freeze_count() > 2000))
"""


@pytest.mark.parametrize("before", ["", "gc.disable()", "gc.freeze()"])
@pytest.mark.parametrize("ending", ["", "raise ImportError"])
def test_the_collector_is_paused_for_jax_and_left_as_the_program_had_it(tmp_path, before, ending):
    (tmp_path / "jax.py").write_text(f"import gc\nprint(gc.isenabled())\n{ending}")
    command = [sys.executable, "-c", PROGRAM.format(before=before)]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    collected_meanwhile, restored = done.stdout.split()
    assert (collected_meanwhile, restored) == (str(before == "gc.freeze()"), "True")


def test_an_import_succeeds_even_if_our_patches_cannot_be_imported(tmp_path):
    for name in ("jax", "socket"):
        (tmp_path / f"{name}.py").write_text("" if name == "jax" else "1 / 0")
    variables = os.environ | {"TPUSYSTEM_RUN_NAME": "train", EPOCH_DIR: str(tmp_path)}

    run(sys.executable, "-c", PROGRAM.format(before=""), cwd=tmp_path, env=variables)

    assert "ZeroDivisionError" in notices_in(tmp_path)["UnknownJAX"]
