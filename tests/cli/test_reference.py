import re
import shlex
from pathlib import Path

import pytest

from tpusystem_cli import reference
from tpusystem_cli.help.outline import outline_of

COMMANDS = {name: (command, ctx) for name, command, ctx in reference.all_commands()}


def parsed_by(line):
    """Parses an example without running it, and returns the name of the command that it reaches."""
    program, *words = shlex.split(re.sub(r'^eval "\$\((.*)\)"$', r"\1", line))
    while hasattr(COMMANDS[program][0], "list_commands"):
        program = f"{program} {words.pop(0)}"
    command, ctx = COMMANDS[program]
    command.make_context(ctx.info_name, words, parent=ctx.parent)
    return program


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_of_itself_and_all_its_examples_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = outline_of(*COMMANDS[name]).examples

    reached = [parsed_by(line) for line in examples if not line.startswith("#")]

    assert any(f"{one} ".startswith(f"{name} ") for one in reached)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_is_plain_and_explains_every_parameter(tpu, name):
    result, (command, ctx) = tpu(*name.split()[1:], "--help"), COMMANDS[name]

    assert result.code == 0
    assert result.out.startswith(f"Usage: {name} [OPTIONS]")
    assert not re.search(r"<[\w\[\]| ]+>|\bNone\b", result.out)
    for rows in outline_of(command, ctx).parameters.values():
        assert all(row.text.endswith(".") and row.term in result.out for row in rows)
    assert all(one.metavar or one.is_flag for one in command.params)


def test_the_plugin_names_itself_in_its_help(tpu):
    printed = tpu("why", "--help", program="kubectl-tpu").out

    assert printed.startswith("Usage: kubectl tpu why [OPTIONS] NAME")
    assert "  kubectl tpu why demo\n" in printed
    assert "The default is 30s." in " ".join(printed.split())


def test_the_manual_has_the_current_help():
    page = (Path(__file__).parents[2] / reference.PAGE).read_text(encoding="utf-8")

    assert page == reference.page(), "Run `make generate`."
