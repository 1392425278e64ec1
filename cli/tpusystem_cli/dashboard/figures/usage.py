"""Chip-hours and cost over time."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from tpusystem.client.diagnostics.usage import UsageRow
from tpusystem_cli.dashboard.figures.charts import BAD, Chart, Trace, as_text, bar_style

KINDS = {
    "running": ("useful", "#109e73"),
    "checkpointing": ("checkpointing", "#2f81d6"),
    "repeated": ("repeated", "#e08a00"),
    "unknown": ("perhaps repeated", "#cc6fa7"),
    "lost": ("lost", BAD),
    "idle": ("idle", "#8a8f98"),
    "spare": ("spare", "#8b7be0"),
}

# The record has idle time only as sums over several minutes, so shorter bars would be wrong.
_STEPS = {
    "hour": timedelta(hours=1),
    "6 hours": timedelta(hours=6),
    "day": timedelta(days=1),
    "week": timedelta(days=7),
    "30 days": timedelta(days=30),
}
_MOST_BARS = 60
_MOST_GROUPS = 7


class Periods:
    """They begin at whole hours or days on this machine's clock. The first and the last may be shorter."""

    def __init__(self, start: float, end: float) -> None:
        fitting = (name for name, step in _STEPS.items() if end - start <= _MOST_BARS * step.total_seconds())
        self.name = next(fitting, "30 days")
        step, first = _STEPS[self.name], datetime.fromtimestamp(start)
        midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
        first = midnight + (first - midnight) // step * step
        count = max(math.ceil((datetime.fromtimestamp(end) - first) / step), 1)
        self.labels = [first + at * step for at in range(count)]
        self.edges = sorted(max(one.timestamp(), start) for one in self.labels)
        self.milliseconds = 1000 * step.total_seconds()


def by_kind(periods: Periods, rows: Mapping[str, Sequence[UsageRow]]) -> Chart:
    bars = [
        _bar(
            periods,
            label,
            [sum(getattr(row, kind) for row in period) for period in zip(*rows.values(), strict=True)],
            bar_style(index, colour),
        )
        for index, (kind, (label, colour)) in enumerate(KINDS.items())
    ]
    return _chart(
        f"Chip-hours per {periods.name}, by what they went to", [bar for bar in bars if any(bar["y"])]
    )


def by_group(periods: Periods, rows: Mapping[str, Sequence[UsageRow]], by: str, as_cost: bool) -> Chart:
    amounts = {
        name: [(row.cost or 0) if as_cost else row.total for row in some] for name, some in rows.items()
    }
    groups = sorted(amounts.items(), key=lambda one: -sum(one[1]))
    if len(rest := groups[_MOST_GROUPS:]) > 1:
        groups[_MOST_GROUPS:] = [
            (f"{len(rest):,} others", list(map(sum, zip(*(one for _, one in rest), strict=True))))
        ]
    bars = [_bar(periods, name, values, bar_style(index)) for index, (name, values) in enumerate(groups)]
    return _chart(f"{'Cost' if as_cost else 'Chip-hours'} per {periods.name}, by {by}", bars)


def _bar(periods: Periods, name: str, values: Sequence[float], style: Trace) -> Trace:
    return {
        "type": "bar",
        "name": as_text(name),
        "x": [one.isoformat() for one in periods.labels],
        "y": [round(value, 5) for value in values],
        "offset": 0,
        "width": 0.9 * periods.milliseconds,
        "marker": style,
    }


def _chart(title: str, bars: Sequence[Trace]) -> Chart:
    layout = {"barmode": "stack", "showlegend": True, "xaxis": {"type": "date"}, "uirevision": title}
    return Chart(
        title,
        "What the record keeps only as a sum is spread evenly over its time.",
        {"data": bars, "layout": layout},
    )
