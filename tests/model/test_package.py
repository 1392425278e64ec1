import ast
import subprocess
import sys
from pathlib import Path

import tpusystem


def test_planning_imports_nothing_but_the_standard_library():
    script = """
import sys
before = set(sys.modules)
import tpusystem
assert not any(name.startswith("tpusystem.") for name in sys.modules)
tpusystem.TPUContext(tpusystem.Topology.expected(tpusystem.resolve_shape("v4-32"))).with_mode("train")
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["tpusystem"]


def test_type_checkers_and_the_interpreter_see_the_same_names():
    nodes = ast.walk(ast.parse(Path(tpusystem.__file__).read_text()))
    typed = {node.asname for node in nodes if isinstance(node, ast.alias) and node.asname}

    assert typed == set(tpusystem._MODULES)
    assert {getattr(tpusystem, name).__name__ for name in typed} == typed
