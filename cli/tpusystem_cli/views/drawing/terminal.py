"""A topology as text, laid out for the terminal's width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rich.columns import Columns
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from tpusystem.model.assignment import DeviceAssignment
from tpusystem.model.topology import Topology
from tpusystem_cli.views.drawing.picture import INK, By, GridCell, Layer, Picture, compose

# Enough for the largest slice by host. More would only scroll away.
_MAX_CELLS = 2304

# Indexed by the arms that meet: up 1, down 2, left 4, right 8.
_JUNCTIONS = " │││─┘┐┤─└┌├─┴┬┼"

_Rows = Sequence[Sequence[GridCell]]


def draw(topology: Topology, assignment: DeviceAssignment | None = None, by: By = "host") -> RenderableType:
    return _Drawing(compose(topology, assignment, by))


@dataclass(frozen=True)
class _Drawing:
    picture: Picture

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        picture = self.picture
        cells_per_layer = len(picture.xs) * picture.cells_per_x * len(picture.ys)
        shown = picture.layers[: max(1, _MAX_CELLS // cells_per_layer)]
        grid = _TextGrid(picture, options.max_width)

        yield Text(picture.title, style="bold")
        yield Text(picture.legend)
        yield Text()
        yield Columns([strip for layer in shown for strip in grid.strips(layer)], padding=(1, 2))
        if hidden := len(picture.layers) - len(shown):
            yield Text(f"\nNot shown: {hidden} of {len(picture.layers)} layers. The SVG has them all.")


class _TextGrid:
    """Draws layers. Where cells are devices, lines enclose each host or replica."""

    def __init__(self, picture: Picture, max_width: int) -> None:
        self._picture = picture
        self._margin = len(str(picture.ys[-1])) + 1
        self._label_width = max(picture.label_width, len(str(picture.xs[-1])))
        # Each cell has a line or a space to its left, and outlined ones have room to breathe.
        self._cell_width = self._label_width + (2 if picture.detailed else 0)
        self._x_width = (self._cell_width + 1) * picture.cells_per_x
        fitting = max(1, (max_width - self._margin - 1) // self._x_width)
        strips = -(-len(picture.xs) // fitting)
        self._xs_per_strip = -(-len(picture.xs) // strips)

    def strips(self, layer: Layer) -> list[Text]:
        """A layer that is wider than the terminal is cut, never wrapped."""
        picture, found = self._picture, []
        for start in range(0, len(picture.xs), self._xs_per_strip):
            stop = start + self._xs_per_strip
            rows = [row[start * picture.cells_per_x : stop * picture.cells_per_x] for row in layer.rows]
            lines = [Text(" " * self._margin + layer.title, style="bold")] if layer.title else []
            lines.append(self._x_axis(picture.xs[start:stop]))
            lines += self._outlined(rows) if picture.detailed else self._plain(rows)
            found.append(Text("\n", no_wrap=True).join(lines))
        return found

    def _x_axis(self, xs: Sequence[int]) -> Text:
        align = "^" if self._picture.detailed else ">"
        return Text(" " * self._margin + "".join(f" {x:{align}{self._x_width - 1}}" for x in xs), style="dim")

    def _y_label(self, row: int) -> Text:
        return Text.assemble((f"{self._picture.ys[row]:>{self._margin - 1}} ", "dim"))

    def _plain(self, rows: _Rows) -> list[Text]:
        return [
            Text.assemble(self._y_label(y), *((f" {c.label:>{self._cell_width}}", _style(c)) for c in row))
            for y, row in enumerate(rows)
        ]

    def _outlined(self, rows: _Rows) -> list[Text]:
        lines = [self._rule(rows, 0)]
        for y, row in enumerate(rows):
            line = self._y_label(y)
            for x, cell in enumerate(row):
                line.append(*(("│", "") if _parted(rows, (x - 1, y), (x, y)) else (" ", _style(cell))))
                line.append(f" {cell.label:>{self._label_width}} ", _style(cell))
            lines.append(line.append("│"))
            if any(_parted(rows, (x, y), (x, y + 1)) for x in range(len(row))):
                lines.append(self._rule(rows, y + 1))
        return lines

    def _rule(self, rows: _Rows, y: int) -> Text:
        """The line above row y."""
        line = Text(" " * self._margin)
        for x in range(len(rows[0]) + 1):
            up, down = _parted(rows, (x - 1, y - 1), (x, y - 1)), _parted(rows, (x - 1, y), (x, y))
            left, right = _parted(rows, (x - 1, y - 1), (x - 1, y)), _parted(rows, (x, y - 1), (x, y))
            line.append(_JUNCTIONS[up + 2 * down + 4 * left + 8 * right])
            if x < len(rows[0]):
                line.append(("─" if right else " ") * self._cell_width)
        return line


def _parted(rows: _Rows, *places: tuple[int, int]) -> bool:
    """Whether a line runs between two cells, either of which may lie outside the grid."""
    groups = {
        rows[y][x].group if 0 <= y < len(rows) and 0 <= x < len(rows[0]) else "outside" for x, y in places
    }
    return len(groups) > 1


def _style(cell: GridCell) -> str:
    return f"{INK} on {cell.colour}"
