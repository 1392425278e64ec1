import subprocess
import sys

import pytest

PROGRAM = """
import gc
from tpusystem_agent.injected.jax_internals import jax_hooks
jax_hooks.install()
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
