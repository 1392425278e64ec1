import shlex

import pytest
import typer

from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.app import app

USUAL = """
[tool.tpusystem.run]
requirements = "uv.lock"
on = "team=a"
primed = true
max-restarts = 3
secret = ["HF_TOKEN"]
env = { RATE = 0.1, NOTE = "--detach $(x)" }
"""


@pytest.fixture
def parsed(tmp_path, monkeypatch):
    def parse(table, line="-- python a.py", encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes(table.encode(encoding))
        command = typer.main.get_command(app).get_command(None, "run")
        return command.make_context("run", shlex.split(line)).params

    monkeypatch.chdir(tmp_path)
    return parse


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_typed_values_win_and_repeatable_flags_add(parsed, encoding):
    options = parsed(USUAL.replace("\n", "\r\n"), "--max-restarts 0 -e A=1 -- python a.py", encoding)

    assert (options["max_restarts"], options["primed"], options["on"], options["detach"]) == (
        0,
        True,
        "team=a",
        False,
    )
    assert list(options["env"]) == ["RATE=0.1", "NOTE=--detach $(x)", "A=1"]


def test_a_typed_alternative_replaces_the_projects(parsed):
    options = parsed(USUAL, "demo --warm -- python a.py")
    assert (options["on"], options["primed"], options["requirements"]) == (None, False, "uv.lock")
    assert not parsed(USUAL, "demo --fresh -- nproc")["primed"]
    assert parsed(USUAL, "demo --no-defaults -- python a.py")["requirements"] is None


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("[tool.tpusystem.run]\nmax_restarts = 1", "Did you mean max-restarts"),
        ("[tool.tpusystem.run]\nkubeconfig = 'theirs'", "only the command line"),
        ("[tool.tpusystem.run]\nwarm = 'no'", "true or false"),
        ("[tool.tpusystem.run]\nrequirements = ['a']", "a string or a number"),
        ("[tool.tpusystem.runs]\nwarm = true", "can hold only"),
        ("[tool.tpusystem.run\n", "cannot be read"),
    ],
)
def test_a_mistake_in_the_table_is_an_error(parsed, table, problem):
    with pytest.raises(InvalidSpec, match=problem):
        parsed(table)


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_a_file_without_our_table_is_none_of_our_business(parsed, encoding):
    assert parsed("[broken é", encoding=encoding)["requirements"] is None
