"""Durations as people type them."""

import math
import re
from decimal import Decimal

import typer

from tpusystem.model.errors import quoted

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    7 * 86400: "w wk wks week weeks",
}
_UNITS = {unit: length for length, units in _SPELLINGS.items() for unit in units.split()}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_PART = rf"({_NUMBER}) *({'|'.join(_UNITS)})(?![a-z]) *"
_CLOCK = re.compile("(?:([0-9]{1,4})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])")


def seconds(text: str | int) -> int:
    """Reads 90, 30s, 30min, 1.5h, 1h30m, 2 days, 1w, or Slurm's 1-12:00:00, and rounds up."""
    spelled = " ".join(str(text).lower().split())
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    elif clock := _CLOCK.fullmatch(spelled):
        spelled = "{}d{}h{}m{}s".format(*clock.groups("0"))
    if not re.fullmatch(f"(?:{_PART})+", spelled):
        raise typer.BadParameter(
            f"{quoted(text)} is not a duration. Give each number a unit, as in 30s, 10m, 1h30m, 1.5h or 2d."
        )
    return math.ceil(sum(Decimal(number) * _UNITS[unit] for number, unit in re.findall(_PART, spelled)))
