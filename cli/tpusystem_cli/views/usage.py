"""Chip-hours as a table, and as CSV."""

import csv
import sys
from datetime import datetime

from tpusystem.client.diagnostics.usage import UsageReport, UsageRow
from tpusystem_cli.console import terminal
from tpusystem_cli.console.terminal import Cell, Styled

_IN_THE_TABLE = ("running", "checkpointing", "repeated", "unknown", "lost", "idle", "spare", "total", "cost")
_ONLY_IF_ANY = ("checkpointing", "repeated", "unknown", "spare")
# Scripts may count its columns, so new ones come last.
_IN_CSV = ("running", "lost", "idle", "spare", "total", "cost", "checkpointing", "repeated", "unknown")
_SIGNS_OF_A_FORMULA = ("=", "+", "-", "@")


def show_usage(usage: UsageReport) -> None:
    empty = {kind for kind in _ONLY_IF_ANY if not any(getattr(row, kind) for row in usage.rows)}
    columns = [kind for kind in _columns(usage, _IN_THE_TABLE) if kind not in empty]
    sums = UsageRow(name="total", **{kind: sum(getattr(row, kind) for row in usage.rows) for kind in columns})
    rows: list[list[Cell]] = [
        [Styled(row.name, bold=row is sums), *(hours_text(getattr(row, kind)) for kind in columns)]
        for row in (*usage.rows, sums)
    ]
    heading = terminal.one_line(usage.by).upper()
    terminal.table(rows, [heading, *(kind.upper() for kind in columns)])


def write_csv(usage: UsageReport) -> None:
    columns = _columns(usage, _IN_CSV)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(
        [_as_text(usage.by), *(kind if kind == "cost" else f"{kind}_chip_hours" for kind in columns)]
    )
    writer.writerows(
        [_as_text(row.name), *(f"{getattr(row, kind):.6f}" for kind in columns)] for row in usage.rows
    )


def describe_period(usage: UsageReport) -> str:
    if usage.records_since is None:
        return "There is no record of chips being used."
    oldest = _moment(usage.records_since)
    if usage.since is None or usage.since < usage.records_since:
        span = f"Chip-hours since {oldest}, which is as far back as the records reach."
    else:
        span = f"Chip-hours since {_moment(usage.since)}. The records reach back to {oldest}."
    simulated = " CPU devices stood in for chips." if usage.simulated else ""
    unsaved = " The operator has not saved them yet, so they would go with their runs and systems."
    return f"{span}{'' if usage.saved_until else unsaved}{simulated}"


def _columns(usage: UsageReport, kinds: tuple[str, ...]) -> list[str]:
    return [kind for kind in kinds if kind != "cost" or any(row.cost is not None for row in usage.rows)]


def hours_text(number: float) -> str:
    return "0" if not number else "<0.01" if number < 0.005 else f"{number:,.2f}"


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time).astimezone():%Y-%m-%d %H:%M %Z}"


def _as_text(text: str) -> str:
    """A spreadsheet would compute a cell that begins like a formula, unless an apostrophe comes first.

    In many countries it splits cells at semicolons, so what follows one is a beginning too.
    """
    cells = terminal.one_line(text).split(";")
    return ";".join(
        f"'{cell}" if cell.lstrip(' "').startswith(_SIGNS_OF_A_FORMULA) else cell for cell in cells
    )
