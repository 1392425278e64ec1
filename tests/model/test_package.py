import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import tpusystem
from scripts import python_reference
from tests.environments import ROOT

# Each public module, with the pages that describe it and the files that its names may come from.
PUBLIC = {
    "tpusystem": (
        ["docs/how-to/save-checkpoints.md", "docs/reference/replication.md", "docs/reference/checkpoints.md"],
        ["model/*.py", "program/**/*.py", "client/client.py"],
    ),
    "tpusystem.client.errors": (["docs/reference/python.md"], ["client/errors.py"]),
    "tpusystem.client.session.errors": (["docs/reference/sessions.md"], ["client/session/errors.py"]),
}


def docs_code(patterns=("README.md", "docs/**/*.md", "examples/**/*.py", "examples/**/*.yaml")):
    """The examples, and all that the user docs set as code."""
    code = []
    for file in (file for pattern in patterns for file in ROOT.glob(pattern)):
        if file.suffix != ".md":
            code.append(file.read_text())
        elif file.name not in ("architecture.md", "internals.md"):
            code += re.findall(r"```.*?```|`[^`]+`", file.read_text(), re.DOTALL)
    return "\n".join(code)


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
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module != "typing")
    typed = {alias.name for node in imports for alias in node.names}

    assert typed == set(tpusystem.__all__) == set(tpusystem._MODULES) - {"load_ipython_extension"}
    assert all(getattr(tpusystem, name).__name__ == name for name in tpusystem._MODULES)


def test_the_docs_name_only_public_modules_and_what_those_list():
    dotted = set(re.findall(r"(?<![\w./-])tpusystem(?:\.(?!dev\b)\w+)+", docs_code()))
    imported = re.findall(r"from (tpusystem\b[\w.]*) import ([\w, ]+)", docs_code())
    dotted |= {f"{module}.{name.strip()}" for module, names in imported for name in names.split(",")}

    listed = {f"{module}.{name}" for module in PUBLIC for name in import_module(module).__all__}

    assert "tpusystem.connect" in dotted
    assert {one for one in dotted - set(PUBLIC) if ".".join(one.split(".")[:2]) not in listed} <= listed


@pytest.mark.parametrize("module", PUBLIC)
def test_a_module_lists_exactly_the_names_that_the_docs_show(module):
    pages, sources = PUBLIC[module]
    files = (file for pattern in sources for file in Path(tpusystem.__file__).parent.glob(pattern))
    nodes = (node for file in files for node in ast.parse(file.read_text()).body)
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    # A name counts if it is written in full on any page, or alone on the module's own pages.
    in_full = re.findall(rf"\b{re.escape(module)}\.(\w+)", docs_code())
    alone = re.findall(r"(?<![\w.])(?:([A-Z]\w+)|(\w+)(?=\()|(?<=@)(\w+))", docs_code(pages))
    shown = {*in_full, *map("".join, alone)} & defined - set(dir(tpusystem.TPUContext))

    assert shown == set(import_module(module).__all__)


def test_the_python_reference_is_current():
    assert python_reference.PAGE.read_text() == python_reference.page(), "run `make generate`"


def test_the_python_reference_describes_every_public_name():
    described = re.findall(
        r"^(?:### `tpusystem\.|class tpusystem\.|\| `)(\w+)", python_reference.page(), re.M
    )

    assert {name for module in PUBLIC for name in import_module(module).__all__} <= set(described)
