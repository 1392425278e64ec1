"""Writes the manual's page of all commands: `python -m tpusystem_cli.reference CHECKOUT`."""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from tpusystem_cli.app import app
from tpusystem_cli.help.outline import PROGRAM, Outline, Row, outline_of, subcommands

PAGE = Path("docs/reference/cli.md")

_START = """\
# Commands

<!-- `make generate` writes this page from the commands' help. To change it, edit the help. -->

`tpusystem` and `kubectl tpu` are the same program. This page has each command's `--help`.
[Command-line conventions](cli-conventions.md) covers exit codes, output formats, configuration and platforms.
"""
_SHARED = "Cluster"
_WIDTH = 120


def all_commands() -> Iterator[tuple[str, Any, Any]]:
    """Yields each command's full name, the command and a context for it. The program itself is first."""

    def walk(command: Any, full_name: str, parent: Any) -> Iterator[tuple[str, Any, Any]]:
        name = full_name.rpartition(" ")[2]
        ctx = command.context_class(command, info_name=name, parent=parent, **command.context_settings)
        yield full_name, command, ctx
        for inner_name, inner in subcommands(command, ctx):
            yield from walk(inner, f"{full_name} {inner_name}", ctx)

    return walk(typer.main.get_command(app), PROGRAM, None)


def page() -> str:
    (_, program), *others = ((name, outline_of(command, ctx)) for name, command, ctx in all_commands())
    blocks = [_START.rstrip(), "## All commands", *_command_tables(program, "")]
    blocks += ["## Global options", "These can go before the command."]
    blocks += [_table("Option", rows) for title, rows in program.parameters.items() if title != _SHARED]
    blocks += ["## Cluster options", "These can go before or after any command that uses a cluster."]
    blocks.append(_table("Option", program.parameters[_SHARED]))
    for name, outline in others:
        blocks += _section(name, outline)
    return "\n\n".join(blocks) + "\n"


def _section(full_name: str, outline: Outline) -> Iterator[str]:
    name = full_name.removeprefix(f"{PROGRAM} ")
    yield f"## {name}"
    yield f"```text\n{full_name} {outline.usage}\n```"
    for paragraph in outline.paragraphs:
        yield textwrap.fill(_marked_up(paragraph), _WIDTH, break_on_hyphens=False, break_long_words=False)
    yield "\n".join(["```sh", *outline.examples, "```"])
    yield from _command_tables(outline, f"{name} ")
    for title, rows in outline.parameters.items():
        if title == _SHARED:
            yield "It also takes the [cluster options](#cluster-options)."
        elif own := [row for row in rows if not row.term.endswith("--help")]:
            yield _table(title, own)


def _command_tables(outline: Outline, prefix: str) -> Iterator[str]:
    for title, rows in outline.commands.items():
        yield _table(title, rows, link_prefix=prefix.replace(" ", "-"))


def _table(title: str, rows: list[Row], link_prefix: str | None = None) -> str:
    lines = [f"| {title} | Description |", "|---|---|"]
    for row in rows:
        term = f"`{row.term}`" if link_prefix is None else f"[`{row.term}`](#{link_prefix}{row.term})"
        lines.append(f"| {term} | {_marked_up(row.text)} |")
    return "\n".join(lines)


def _marked_up(text: str) -> str:
    """Sets flags as code, and keeps Markdown from reading anything else as its own."""
    pattern = r"(`[^`]*`)|(?<![\w-])(--?[a-zA-Z][\w-]*)|([*<\[])"
    return re.sub(pattern, lambda found: found[1] or (f"`{found[2]}`" if found[2] else f"\\{found[3]}"), text)


if __name__ == "__main__":
    Path(sys.argv[1], PAGE).write_text(page(), encoding="utf-8")
