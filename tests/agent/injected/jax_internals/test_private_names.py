"""Only `jax_internals` names private parts of JAX and Orbax."""

import ast
import re

import pytest

from tests.environments import ROOT

AGENT = ROOT / "agent" / "tpusystem_agent"
PRIVATE = re.compile(r"\b(jax|jaxlib|orbax)\b[\w.:/'\")\]]*[.:/]_[a-z]|\b_src\b")


def private_names(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names += [f"{getattr(node, 'module', '')}.{one.name}" for one in node.names]
        elif isinstance(node, ast.Attribute | ast.Constant):
            names.append(ast.unparse(node))
    return list(filter(PRIVATE.search, names))


def test_no_other_part_of_the_agent_does():
    files = [path for path in AGENT.rglob("*.py") if "jax_internals" not in path.parts]

    assert files
    assert {path: names for path in files if (names := private_names(path.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from jax._src import distributed",
        "from jaxlib import _jax",
        "import orbax.checkpoint._src.path",
        "jax.config._value_holders",
        "sys.modules['jax']._cloud_tpu_init",
        "sys.modules.get('jax._src.api')",
    ],
)
def test_each_way_to_name_one_is_seen(source):
    assert private_names(source)
