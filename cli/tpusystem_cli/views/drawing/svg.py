"""A topology as a standalone SVG document."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator
from xml.sax.saxutils import escape

from tpusystem.model.assignment import DeviceAssignment
from tpusystem.model.topology import Topology
from tpusystem_cli.views.drawing.picture import INK, By, Layer, Picture, compose

_CHARACTER = 8
_LINE = 18
_PADDING = 20
_Y_AXIS = 28
_MIN_WIDTH = 480

_STYLE = (
    f"text{{font:13px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:{INK};text-anchor:middle}}"
    ".heading,.legend{text-anchor:start}.heading{font-weight:bold}.axis,.legend{fill:#59636e}"
    f".outline{{fill:none;stroke:{INK};stroke-width:1.5}}.link{{stroke:#9aa4ae;stroke-width:2}}"
)


def draw(topology: Topology, assignment: DeviceAssignment | None = None, by: By = "host") -> str:
    picture = compose(topology, assignment, by)
    grid = _SvgGrid(picture)
    across, down = grid.width + _PADDING, grid.height + _PADDING
    # As many columns as make the page a little wider than it is tall.
    rows = max(1, round(math.sqrt(len(picture.layers) * across / down / 1.6)))
    columns = math.ceil(len(picture.layers) / rows)
    width = max(_MIN_WIDTH, len(picture.title) * _CHARACTER + 2 * _PADDING, columns * across + _PADDING)
    legend = textwrap.wrap(picture.legend, (width - 2 * _PADDING) // _CHARACTER)
    top = _PADDING + (len(legend) + 2) * _LINE
    height = top + math.ceil(len(picture.layers) / columns) * down

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        f"<title>{escape(picture.title)}</title><style>{_STYLE}</style>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(_PADDING, _PADDING, picture.title, "heading"),
        *(_text(_PADDING, _PADDING + (1 + n) * _LINE, line, "legend") for n, line in enumerate(legend)),
    ]
    for index, layer in enumerate(picture.layers):
        row, column = divmod(index, columns)
        parts.append(f'<g transform="translate({_PADDING + column * across} {top + row * down})">')
        parts += [*grid.elements(layer), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


class _SvgGrid:
    """Draws layers. Where cells are devices, chips stand apart with their links, and groups are outlined."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self._gap = 20 if picture.detailed else 2
        self._cell_height = 36 if picture.detailed else 22
        self._cell_width = max(self._cell_height, picture.label_width * _CHARACTER + 10)
        self._top = (2 if picture.layers[0].title else 1) * _LINE
        title_width = _Y_AXIS + max(len(layer.title) for layer in picture.layers) * _CHARACTER
        self.width = max(title_width, self._left(len(picture.xs) * picture.cells_per_x))
        self.height = self._upper(len(picture.ys))

    def _left(self, column: int) -> int:
        return _Y_AXIS + column * self._cell_width + column // self._picture.cells_per_x * self._gap

    def _upper(self, row: int) -> int:
        return self._top + row * (self._cell_height + self._gap)

    def elements(self, layer: Layer) -> Iterator[str]:
        if layer.title:
            yield _text(_Y_AXIS, 0, layer.title, "heading")
        yield from self._axes()
        width, height = self._cell_width, self._cell_height
        for y, row in enumerate(layer.rows):
            for x, cell in enumerate(row):
                left, upper = self._left(x), self._upper(y)
                yield _rectangle(left, upper, width, height, f'fill="{cell.colour}" stroke="#fff"')
                yield _text(left + width // 2, upper + height // 2, cell.label)
        if self._picture.detailed:
            yield from self._outlines(layer)

    def _axes(self) -> Iterator[str]:
        picture = self._picture
        per_x = picture.cells_per_x
        centres = [self._left(n * per_x) + per_x * self._cell_width // 2 for n in range(len(picture.xs))]
        middles = [self._upper(n) + self._cell_height // 2 for n in range(len(picture.ys))]
        for x, centre in zip(picture.xs, centres, strict=True):
            yield _text(centre, self._top - _LINE + 2, str(x), "axis")
        for y, middle in zip(picture.ys, middles, strict=True):
            yield _text(_Y_AXIS // 3, middle, str(y), "axis")
        if picture.detailed:
            links = [f"M{centre} {middles[0]}V{middles[-1]}" for centre in centres]
            links += [f"M{centres[0]} {middle}H{centres[-1]}" for middle in middles]
            yield f'<path class="link" d="{"".join(links)}"/>'

    def _outlines(self, layer: Layer) -> Iterator[str]:
        places: dict[int, list[tuple[int, int]]] = {}
        for y, row in enumerate(layer.rows):
            for x, cell in enumerate(row):
                if cell.group is not None:
                    places.setdefault(cell.group, []).append((self._left(x), self._upper(y)))
        # Groups that share a chip leave no room for a margin.
        shares_chips = any(row[0].group != row[self._picture.cells_per_x - 1].group for row in layer.rows)
        margin = 0 if shares_chips else 5
        for (left, upper), *others in places.values():
            right, lower = others[-1] if others else (left, upper)
            width = right - left + self._cell_width + 2 * margin
            height = lower - upper + self._cell_height + 2 * margin
            yield _rectangle(left - margin, upper - margin, width, height, 'class="outline"')


def _rectangle(left: int, upper: int, width: int, height: int, attributes: str) -> str:
    return f'<rect x="{left}" y="{upper}" width="{width}" height="{height}" rx="4" {attributes}/>'


def _text(x: int, middle: int, content: str, style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    # Not every viewer knows dominant-baseline, so the baseline is placed by hand.
    return f'<text x="{x}" y="{middle + 5}"{attribute}>{escape(content)}</text>'
