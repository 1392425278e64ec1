"""A row of results: the samples, the figure that follows from them, and its target."""

import operator
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

MIB = 1 << 20

Relation = Literal["<", "<=", ">="]
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Samples:
    values: Sequence[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def to_json(self) -> dict[str, object]:
        spread = {"median": self.median, "min": min(self.values), "max": max(self.values)}
        return {"unit": self.unit, **spread, "values": list(self.values)}

    def __str__(self) -> str:
        low, high, count = min(self.values), max(self.values), len(self.values)
        spread = f"median of {count}, {_short(low)} to {_short(high)}" if count > 1 else "measured once"
        return f"{_short(self.median)} {self.unit} ({spread})"


@dataclass(frozen=True)
class Row:
    title: str
    value: float
    unit: str
    target: tuple[Relation, float] | None
    sides: Mapping[str, Samples] = field(default_factory=dict)
    note: str = ""

    @property
    def met(self) -> bool | None:
        return bool(_RELATIONS[self.target[0]](self.value, self.target[1])) if self.target else None

    @property
    def target_text(self) -> str | None:
        return f"{self.target[0]} {self.target[1]:g}" if self.target else None

    def to_json(self) -> dict[str, object]:
        return {
            "title": self.title,
            "value": self.value,
            "unit": self.unit,
            "target": self.target_text,
            "met": self.met,
            "sides": {name: samples.to_json() for name, samples in self.sides.items()},
            "note": self.note,
        }

    def __str__(self) -> str:
        verdict = {True: "met", False: "MISSED", None: ""}[self.met]
        target = f" (target {self.target_text})" if self.target else ""
        details = [*(f"{name}: {samples}" for name, samples in self.sides.items()), self.note]
        headline = f"  {verdict:7}{self.title}: {_short(self.value)} {self.unit}{target}"
        return "\n           ".join([headline, *filter(None, details)])


def faster(title: str, sides: Mapping[str, Samples], at_least: float, note: str = "") -> Row:
    """The first side is ours and the second the baseline. Any others are for context."""
    ours, baseline, *_ = sides.values()
    return Row(title, baseline.median / ours.median, "times as fast", (">=", at_least), sides, note)


def within(title: str, sides: Mapping[str, Samples], at_most: float, note: str = "") -> Row:
    """The sides are as for `faster`."""
    ours, baseline, *_ = sides.values()
    return Row(title, ours.median / baseline.median, "times as much", ("<=", at_most), sides, note)


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
