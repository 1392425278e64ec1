"""Commands that print their help as plain text. Typer's own shows Python's types, and rewraps examples."""

import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from typer.core import TyperCommand, TyperGroup

from tpusystem_cli.help.outline import PROGRAM, Outline, Row, outline_of, usage_pieces

_NARROWEST, _WIDEST = 60, 110
_LONGEST_TERM = 30


class _PlainHelp:
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return usage_pieces(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        width = min(max(shutil.get_terminal_size().columns - 1, _NARROWEST), _WIDEST)
        outline, name, program = outline_of(self, ctx), ctx.command_path, ctx.find_root().info_name
        if program.startswith("kubectl"):
            examples = [line.replace(f"{PROGRAM} ", "kubectl tpu ") for line in outline.examples]
            outline, name = replace(outline, examples=examples), name.replace(program, "kubectl tpu")
        formatter.write("\n".join(_lines(outline, name, width)))


class Command(_PlainHelp, TyperCommand):
    pass


class Group(_PlainHelp, TyperGroup):
    pass


def _lines(outline: Outline, name: str, width: int) -> Iterator[str]:
    yield f"Usage: {name} {outline.usage}"
    for paragraph in outline.paragraphs:
        yield from ("", *_wrapped(paragraph, width))
    yield from ("", "Examples:", *(f"  {line}".rstrip() for line in outline.examples))
    for groups in (outline.commands, outline.parameters):
        terms = [len(row.term) for rows in groups.values() for row in rows]
        column = max((length for length in terms if length <= min(_LONGEST_TERM, width // 3)), default=0) + 4
        for title, rows in groups.items():
            yield from ("", f"{title}:")
            for row in rows:
                yield from _row_lines(row, column, width)
    if outline.commands:
        yield from ("", f"`{name} COMMAND --help` explains a command.")


def _row_lines(row: Row, column: int, width: int) -> Iterator[str]:
    start = f"  {row.term}  "
    if len(start) > column:
        yield start.rstrip()
        start = ""
    for line in _wrapped(row.text, width - column):
        yield start.ljust(column) + line
        start = ""


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)
