import subprocess
import sys

import pytest

PROGRAM = """
import sys
from tpusystem_agent.child.saved_code import SavedCode

class Unserializable:
    def __getattr__(self, name):
        print("asked")
        raise NotImplementedError

saved = SavedCode(sys.argv[1], None, False)
for _ in range(3):
    saved.keep({"Matmul": Unserializable()})
"""


@pytest.mark.slow
def test_code_that_cannot_be_serialized_is_tried_once(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, tmp_path], text=True)

    assert output.split() == ["asked"]
