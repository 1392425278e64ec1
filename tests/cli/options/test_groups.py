from dataclasses import dataclass
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from tpusystem.api.run import RunSpec
from tpusystem_cli.options.groups import Without, given_fields, with_option_groups


@dataclass(frozen=True)
class Inner:
    priority: int | None = None
    download: list[str] | None = None
    colour: str = "red"


@dataclass(frozen=True, kw_only=True)
class Outer:
    max_restarts: Annotated[int | None, typer.Option("--restarts")] = None
    sweep: Annotated[Inner, Without("colour")]


def invoke(*words):
    app, calls = typer.Typer(), []

    @app.command()
    @with_option_groups
    def command(name: str, options: Outer):
        calls.append((name, options))

    return CliRunner().invoke(app, words).exit_code, calls


def test_a_command_gets_its_groups_filled_in():
    expected = Outer(max_restarts=2, sweep=Inner(download=["a", "b"]))

    assert invoke("demo", "--download=a", "--restarts=2", "--download=b") == (0, [("demo", expected)])


def test_an_option_that_is_left_out_is_refused():
    assert invoke("demo", "--colour=blue") == (2, [])


def test_two_options_cannot_share_a_name():
    def command(priority: int, options: Outer): ...

    with pytest.raises(ValueError, match="priority"):
        with_option_groups(command)


def test_only_given_options_with_the_name_of_a_field_go_into_a_spec():
    assert given_fields(Inner(priority=0, download=[]), RunSpec) == {"priority": 0}
    assert given_fields(Outer(sweep=Inner(priority=1)), RunSpec) == {}
