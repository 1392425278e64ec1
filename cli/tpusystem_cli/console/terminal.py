"""Writes for people. All text passes `printable`, because much of it comes from workers and resources.

Results go to standard output; progress, warnings and errors go to standard error.
"""

import re
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

import typer

from tpusystem.client.logs.terminal_text import COLOUR, CONTROL, has_colour


@dataclass(frozen=True)
class Styled:
    text: str
    colour: str | None = None
    bold: bool = False


Cell = str | Styled


def printable(text: str) -> str:
    """The text without colours, and with every other control character spelled out."""
    plain = re.sub(COLOUR, "", text).replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(CONTROL, lambda match: ascii(match[0])[1:-1], plain)


def say(*parts: Cell) -> None:
    _write(sys.stdout, parts)


def note(*parts: Cell) -> None:
    _write(sys.stderr, parts)


def warn(message: str) -> None:
    note(Styled("Warning: ", "yellow"), message)


def error(message: str) -> None:
    note(Styled("Error: ", "red"), message)


def one_line(text: str) -> str:
    """Someone else's text within a line of ours, where it cannot begin another."""
    return " ".join(printable(text).split())


def quote(text: str) -> str:
    """Sets someone else's lines apart, so that none can pass for ours."""
    return textwrap.indent(printable(text).rstrip("\n"), "  | ", lambda _: True)


def table(rows: Iterable[Sequence[Cell]], headings: Sequence[str] = (), indent: str = "") -> None:
    """Aligned columns as kubectl prints them: one line per row and nothing cut, for grep and awk."""
    for parts in aligned(rows, headings):
        say(indent, *parts)


def aligned(rows: Iterable[Sequence[Cell]], headings: Sequence[str] = ()) -> Iterator[list[Styled]]:
    """The parts of each line of a table."""
    lines = [[Styled(heading, bold=True) for heading in headings]] if headings else []
    lines += ([_as_cell(cell) for cell in row] for row in rows)
    widths = [max(len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        while line and not line[-1].text:
            line.pop()
        gaps = [" " * (width - len(cell.text) + 2) for cell, width in zip(line[:-1], widths, strict=False)]
        yield [part for cell, gap in zip(line, [*gaps, ""], strict=False) for part in (cell, Styled(gap))]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def age(moment: float) -> str:
    elapsed = max(0, time.time() - moment)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if elapsed >= 2 * length:
            return f"{elapsed // length:.0f}{unit}"
    return f"{elapsed:.0f}s"


def _as_cell(cell: Cell) -> Styled:
    styled = Styled(cell) if isinstance(cell, str) else cell
    return Styled(one_line(styled.text), styled.colour, styled.bold)


def _write(stream: TextIO, parts: Iterable[Cell]) -> None:
    def render(part: Cell) -> str:
        if isinstance(part, str):
            return printable(part)
        text = printable(part.text)
        wanted = (part.colour or part.bold) and has_colour(stream)
        return typer.style(text, fg=part.colour, bold=part.bold or None) if wanted else text

    print("".join(map(render, parts)), file=stream, flush=True)
