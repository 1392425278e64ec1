"""What all of Plotly's charts here share."""

import html
from dataclasses import dataclass
from typing import Any

# People who are colour-blind can tell these apart, on a light and on a dark ground.
_COLOURS = ("#2f81d6", "#e08a00", "#109e73", "#cc6fa7", "#d55e00", "#56b4e9", "#8b7be0", "#8a8f98")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_PATTERNS = ("", "/", ".", "x", "\\", "-", "|", "+")
BAD = "#e5484d"

Trace = dict[str, Any]


@dataclass(frozen=True)
class Chart:
    title: str
    summary: str
    """What it shows, for a reader who cannot see it."""
    figure: dict[str, Any]


def as_text(text: str) -> str:
    """Plotly reads tags and templates in labels."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "dash": _DASHES[index % len(_DASHES)], "width": 1.8}


def bar_style(index: int, colour: str | None = None) -> dict[str, Any]:
    pattern = {"shape": _PATTERNS[index % len(_PATTERNS)], "fillmode": "overlay", "size": 6, "solidity": 0.25}
    return {"color": colour or _COLOURS[index % len(_COLOURS)], "pattern": pattern}
