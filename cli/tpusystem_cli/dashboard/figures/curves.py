"""Charts of reported numbers: a run's by attempt, and a sweep's by run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tpusystem.model import curves
from tpusystem.model.curves import Curves, Point
from tpusystem_cli.dashboard.figures.charts import Chart, Trace, as_text, line_style
from tpusystem_cli.views.runs import number_text

_POINTS_OF_A_SWEEPS_RUN = 300
_FEW_POINTS = 30
_MOST_RESTARTS_NAMED = 4


@dataclass(frozen=True)
class Axes:
    by_time: bool = False
    logarithmic: bool = False


@dataclass(frozen=True)
class _Line:
    label: str
    style: int
    points: Sequence[Point]
    start: float
    """When its run began."""


def names_in(attempts: Mapping[int, Curves]) -> list[str]:
    """Losses come first, and the step time last."""
    names = {name for one in attempts.values() for name, points in one.items() if points}
    names -= {curves.STORED_CHECKPOINT, curves.LOCAL_CHECKPOINT}
    return sorted(
        names, key=lambda name: (name == curves.STEP_TIME, name != "loss", "loss" not in name, name)
    )


def of_a_run(name: str, attempts: Mapping[int, Curves], start: float, axes: Axes) -> Chart:
    found = [(attempt, one[name]) for attempt, one in attempts.items() if one.get(name)]
    lines = [_Line(f"attempt {attempt}", attempt - 1, points, start) for attempt, points in found]
    plot = _Plot(name, lines, axes)
    figure = plot.figure(with_legend=1 < len(lines) <= _MOST_RESTARTS_NAMED)
    figure["layout"]["shapes"] = [plot.restart(line) for line in lines[1:]]
    points = [point for line in lines for point in line.points]
    summary = f"Latest {number_text(points[-1].value)}"
    if finite := [point.value for point in points if math.isfinite(point.value)]:
        summary += f", lowest {number_text(min(finite))}, highest {number_text(max(finite))}"
    notes = [
        f"{later.label.capitalize()} went back from step {before:,.0f} to {after:,.0f}."
        for earlier, later in pairwise(lines)
        if (before := earlier.points[-1].step) is not None
        and (after := later.points[0].step) is not None
        and after <= before
    ]
    notes = notes[-_MOST_RESTARTS_NAMED:] * (name != curves.STEP_TIME)
    if bad := next((point for point in points if not math.isfinite(point.value)), None):
        notes.insert(0, f"It was first {bad.value} at {plot.place(bad, start)}.")
    return Chart(title_of(name), " ".join([f"{summary}.", *notes]), figure)


def of_a_sweep(name: str, runs: Sequence[tuple[str, int, float, Mapping[int, Curves]]], axes: Axes) -> Chart:
    """Each run comes with its label, the number of its style, and its start."""
    lines = [
        _Line(label, style, curves.thinned(one[name], _POINTS_OF_A_SWEEPS_RUN), start)
        for label, style, start, attempts in runs
        for one in attempts.values()
        if one.get(name)
    ]
    drawn = len({line.style for line in lines})
    return Chart(
        title_of(name),
        f"{drawn:,} of these {len(runs):,} runs have reported it.",
        _Plot(name, lines, axes).figure(with_legend=False),
    )


def title_of(name: str) -> str:
    return "step time in seconds" if name == curves.STEP_TIME else name


class _Plot:
    def __init__(self, name: str, lines: Sequence[_Line], axes: Axes) -> None:
        self._lines = lines
        points = [point for line in lines for point in line.points]
        has_steps = name != curves.STEP_TIME and all(point.step is not None for point in points)
        self._by_step = has_steps and not axes.by_time
        # Such an axis would hide the other values.
        self._is_logarithmic = axes.logarithmic and not any(-math.inf < point.value <= 0 for point in points)
        longest = max((line.points[-1].time - line.start for line in lines), default=0)
        self._unit, self._seconds = (
            ("hours", 3600) if longest > 7200 else ("minutes", 60) if longest > 300 else ("seconds", 1)
        )

    def place(self, point: Point, start: float) -> str:
        return (
            f"step {point.step:,.0f}"
            if point.step is not None
            else f"{self._x(point, start):,.1f} {self._unit}"
        )

    def figure(self, with_legend: bool) -> dict[str, Any]:
        title = "step" if self._by_step else f"{self._unit} since the start"
        return {
            "data": [trace for line in self._lines for trace in self._traces(line)],
            "layout": {
                "xaxis": {"title": {"text": title}},
                "yaxis": {"type": "log" if self._is_logarithmic else "linear"},
                "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
                "showlegend": with_legend,
                "uirevision": f"{title} {self._is_logarithmic}",
            },
        }

    def restart(self, line: _Line) -> dict[str, Any]:
        x = self._x(line.points[0], line.start)
        style = line_style(line.style) | {"dash": "dot", "width": 1}
        return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": style}

    def _x(self, point: Point, start: float) -> float:
        return point.step or 0 if self._by_step else round((point.time - start) / self._seconds, 4)

    def _traces(self, line: _Line) -> list[Trace]:
        curve = {
            "name": as_text(line.label),
            "x": [self._x(point, line.start) for point in line.points],
            "y": [point.value if math.isfinite(point.value) else None for point in line.points],
            "line": line_style(line.style),
            "mode": "lines+markers",
            # A value between two that are not finite has no line.
            "marker": {"size": 5 if len(line.points) <= _FEW_POINTS else 2, "line": {"width": 0}},
            "hoverlabel": {"namelength": -1},
        }
        bad = [point for point in line.points if not math.isfinite(point.value)]
        crosses = {
            "name": as_text(line.label),
            "x": [self._x(point, line.start) for point in bad],
            "y": [0.96] * len(bad),
            "text": [str(point.value) for point in bad],
            "yaxis": "y2",
            "mode": "markers",
            "marker": {"symbol": "x", "size": 9, "color": line_style(line.style)["color"]},
            "hoverinfo": "x+text+name",
            "showlegend": False,
        }
        return [curve, crosses] if bad else [curve]
