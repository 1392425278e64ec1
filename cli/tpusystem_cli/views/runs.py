"""Many runs as a table: the queue, or a sweep with its values and results."""

import shlex
import time
from collections.abc import Iterable, Mapping, Sequence

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.run_lists import count_by_phase
from tpusystem.client.diagnostics.explanation import warnings_in
from tpusystem.client.runs.positions import QueuePosition
from tpusystem.client.runs.results import reported_numbers, sorted_by
from tpusystem.model.errors import listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.terminal import Cell, Styled, age, count
from tpusystem_cli.views import findings
from tpusystem_cli.views.phases import phase_cell
from tpusystem_cli.views.quantities import long_time

_COMMAND_WIDTH = 60
_VALUE_WIDTH = 30
_MOST_COLUMNS = 16

Table = tuple[list[list[Cell]], list[str]]
"""The rows, and their headings."""


def queue_table(
    runs: Sequence[TPURun], places: Mapping[str, QueuePosition], sort: str | None = None
) -> Table:
    has_priorities = any(run.spec.priority or run.spec.preemptible for run in runs)
    has_findings = any(run.status.findings for run in runs)
    has_warnings = any(warnings_in(run.status) for run in runs)
    numbers = [sort.removeprefix("-")] if sort else []
    rows: list[list[Cell]] = [
        [
            run.metadata.name,
            run.spec.owner or "-",
            _system(run),
            *([f"{run.spec.priority}{'*' * run.spec.preemptible}"] if has_priorities else []),
            _phase(run, places.get(run.metadata.uid)),
            reason_of(run),
            *[findings.cell_of(run.status.findings)] * has_findings,
            *[_warnings(run)] * has_warnings,
            age(run.metadata.creation_timestamp),
            held_for(run),
            *_numbers(run, numbers),
            command_of(run),
        ]
        for run in runs
    ]
    headings = [
        "RUN",
        "OWNER",
        "SYSTEM",
        *["PRIORITY"] * has_priorities,
        "PHASE",
        "REASON",
        *["FINDINGS"] * has_findings,
        *["WARNINGS"] * has_warnings,
        "AGE",
        "DURATION",
    ]
    return rows, [*headings, *numbers, "COMMAND"]


def sweep_table(runs: Sequence[TPURun], places: Mapping[str, QueuePosition] | None = None) -> Table:
    """Swept and reported names keep their case, as they are what `--sort` takes."""
    swept = _names(run.spec.sweep.values if run.spec.sweep else () for run in runs)
    numbers = _names(run.status.reported or () for run in runs)
    has_findings = any(run.status.findings for run in runs)
    has_warnings = any(warnings_in(run.status) for run in runs)
    rows: list[list[Cell]] = [
        [
            run.metadata.name,
            *(_cut(swept_values(run).get(name, "-") or '""', _VALUE_WIDTH) for name in swept),
            *_numbers(run, numbers),
            _phase(run, (places or {}).get(run.metadata.uid)),
            reason_of(run),
            *[findings.cell_of(run.status.findings)] * has_findings,
            *[_warnings(run)] * has_warnings,
            run.system or "-",
            held_for(run),
        ]
        for run in runs
    ]
    return rows, [
        "RUN",
        *swept,
        *numbers,
        "PHASE",
        "REASON",
        *["FINDINGS"] * has_findings,
        *["WARNINGS"] * has_warnings,
        "SYSTEM",
        "DURATION",
    ]


def best_first(runs: Sequence[TPURun], sort: str | None) -> list[TPURun]:
    """Without `sort`, only a loss orders them. For other numbers, higher may be better or worse."""
    names = _names(run.status.reported or () for run in runs)
    losses = [name for name in names if "loss" in name.lower()]
    chosen = sort or ("loss" if "loss" in losses else next(iter(losses), None))
    return sorted_by(runs, chosen) if chosen else list(runs)


def warn_if_unreported(runs: Sequence[TPURun], sort: str | None) -> None:
    names = {name for run in runs for name in run.status.reported or ()}
    if sort and sort.removeprefix("-") not in names:
        advice = f"They have {listed(sorted(names))}." if names else "Programs do with tpusystem.report()."
        terminal.warn(terminal.one_line(f"No run has reported {sort.removeprefix('-')}. {advice}"))


def tally(runs: Sequence[TPURun]) -> str:
    return f"{count(len(runs), 'run')}: {count_by_phase(runs)}."


def command_of(run: TPURun) -> str:
    if run.spec.session:
        return f"(a session of {run.spec.owner})" if run.spec.owner else "(a session)"
    return _cut(shlex.join(run.spec.command), _COMMAND_WIDTH)


def number_text(number: float) -> str:
    return str(number) if isinstance(number, int) else f"{number:.5g}"


def _names(of_each: Iterable[Iterable[str]]) -> list[str]:
    return sorted({name for names in of_each for name in names})[:_MOST_COLUMNS]


def swept_values(run: TPURun) -> Mapping[str, str]:
    return run.spec.sweep.values if run.spec.sweep else {}


def _numbers(run: TPURun, names: Sequence[str]) -> list[str]:
    numbers = reported_numbers(run.status)
    return [number_text(numbers[name]) if name in numbers else "-" for name in names]


def _system(run: TPURun) -> str:
    is_unbound = not (run.spec.system or run.status.system or (run.status.finished and run.system))
    return f"({_cut(str(run.spec.system_selector) or 'any', _VALUE_WIDTH)})" if is_unbound else run.system


def _phase(run: TPURun, position: QueuePosition | None) -> Cell:
    cell = phase_cell(run.status.phase)
    return Styled(f"Queued#{position.place}", cell.colour) if position else cell


def reason_of(run: TPURun) -> str:
    status = run.status
    if status.diagnosis and status.phase is RunPhase.RUNNING:
        return status.diagnosis.reason
    if status.reason in (None, status.phase):
        return "-"
    return f"{status.reason}({status.exit_code})" if status.exit_code else str(status.reason)


def _warnings(run: TPURun) -> Cell:
    number = len(warnings_in(run.status))
    return Styled(str(number), "yellow") if number else "-"


def held_seconds(run: TPURun) -> float | None:
    """The time that the run has held chips, over all attempts."""
    status = run.status
    if status.history:
        return sum((record.end or time.time()) - record.start for record in status.history)
    return status.start_time and (status.completion_time or time.time()) - status.start_time


def held_for(run: TPURun) -> str:
    seconds = held_seconds(run)
    return "-" if seconds is None else long_time(max(round(seconds), 0))


def _cut(text: str, width: int) -> str:
    line = terminal.one_line(text[: 4 * width])
    return line if len(line) <= width else f"{line[: width - 3]}..."
