"""Collects a command's help from its docstring and its parameters.

A docstring ends with a line `Examples:`, and under it indented commands, each after a comment.
"""

import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

PROGRAM = "tpusystem"

_LAST_GROUPS = ("Cluster",)
# Typer words these itself.
_OWN_TEXTS = {
    "--help": "Show this help.",
    "--install-completion": "Set up tab completion for your shell.",
    "--show-completion": "Print the completion script for your shell.",
}


@dataclass(frozen=True)
class Row:
    term: str
    text: str


@dataclass(frozen=True)
class Outline:
    usage: str
    """What follows the command's name."""
    paragraphs: list[str]
    examples: list[str]
    commands: dict[str, list[Row]]
    """The subcommands, by the title of their group."""
    parameters: dict[str, list[Row]]
    """The arguments and options, by the title of their group."""


def outline_of(command: Any, ctx: Any) -> Outline:
    paragraphs, examples = _split_docstring(command)
    commands: dict[str, list[Row]] = {}
    for name, inner in subcommands(command, ctx):
        title = inner.rich_help_panel if isinstance(inner.rich_help_panel, str) else "Commands"
        commands.setdefault(title, []).append(Row(name, _split_docstring(inner)[0][0]))
    parameters: dict[str, list[Row]] = {"Arguments": [], "Options": []}
    for one in command.get_params(ctx):
        if _is_argument(one):
            parameters["Arguments"].append(Row(one.metavar, _text_of(one)))
        else:
            parameters.setdefault(one.rich_help_panel or "Options", []).append(
                Row(_flags(one), _text_of(one))
            )
    titles = sorted(filter(parameters.get, parameters), key=lambda title: title in _LAST_GROUPS)
    usage = " ".join(usage_pieces(command))
    return Outline(usage, paragraphs, examples, commands, {title: parameters[title] for title in titles})


def subcommands(command: Any, ctx: Any) -> Iterator[tuple[str, Any]]:
    for name in command.list_commands(ctx) if hasattr(command, "list_commands") else ():
        yield name, command.get_command(ctx, name)


def usage_pieces(command: Any) -> list[str]:
    if hasattr(command, "list_commands"):
        return ["[OPTIONS]", "COMMAND"]
    arguments = filter(_is_argument, command.params)
    # A metavar of several words has its own brackets.
    return [
        "[OPTIONS]",
        *(one.metavar if one.required or " " in one.metavar else f"[{one.metavar}]" for one in arguments),
    ]


def _split_docstring(command: Any) -> tuple[list[str], list[str]]:
    text, _, examples = inspect.cleandoc(command.help or "").partition("\nExamples:\n")
    paragraphs = [" ".join(paragraph.split()) for paragraph in text.strip().split("\n\n")]
    return paragraphs, textwrap.dedent(examples).splitlines()


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _flags(option: Any) -> str:
    flags = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    return flags if option.is_flag or not option.metavar else f"{flags} {option.metavar}"


def _text_of(parameter: Any) -> str:
    """Each text states its own default, because many of those are chosen by the cluster."""
    text = next((_OWN_TEXTS[flag] for flag in parameter.opts if flag in _OWN_TEXTS), parameter.help or "")
    if _is_argument(parameter):
        return str(text)
    # Several commands share --timeout, each with a default of its own.
    if parameter.metavar == "DURATION" and isinstance(parameter.default, int):
        text += f" The default is {parameter.default}s."
    return f"{text}{' Required.' * parameter.required}{' Can be repeated.' * parameter.multiple}"
