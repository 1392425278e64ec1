import subprocess
import sys

import pytest

PROGRAM = """
import sys
from tpusystem_agent.launchers.runtime.saved_code import SavedCode

class Unserializable:
    def __getattr__(self, name):
        print("asked")
        raise NotImplementedError

saved = SavedCode(sys.argv[1], None, False)
for _ in range(3):
    saved.keep({"Matmul": Unserializable()})
"""

RELOADS = """
import sys, jax
from tpusystem_agent.launchers.runtime.saved_code import SavedCode

saved = SavedCode(sys.argv[1], None, False)
loaded = saved.load("Matmul", jax.devices()[:1])
code = loaded or jax.jit(lambda x: 2 * x).lower(3.0).compile()
print("loaded" if loaded else "compiled", code(3.0))
saved.keep({"Matmul": code})
"""


@pytest.mark.slow
def test_code_that_cannot_be_serialized_is_tried_once(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True)

    asked, told = output.splitlines()
    assert asked == "asked" and told.startswith("The checks' compiled code is not kept with JAX")


@pytest.mark.slow
def test_a_later_process_loads_what_an_earlier_one_has_compiled(tmp_path):
    outputs = [
        subprocess.check_output([sys.executable, "-c", RELOADS, tmp_path], text=True) for _ in range(2)
    ]

    assert outputs == ["compiled 6.0\n", "loaded 6.0\n"]
