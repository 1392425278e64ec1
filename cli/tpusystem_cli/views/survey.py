"""The workers' readings as a table, on about a screen however many hosts there are."""

from collections.abc import Callable, Container

from pydantic.alias_generators import to_camel

from tpusystem.api.watching import Readings, SurveyedWorker
from tpusystem.client.diagnostics.explanation import warning_lines
from tpusystem.client.diagnostics.surveys import SystemSurvey
from tpusystem.model.run_folders import worker_name
from tpusystem_cli.console.terminal import Cell, Styled, count, one_line, say, table, warn
from tpusystem_cli.views import findings
from tpusystem_cli.views.quantities import short_time, size
from tpusystem_cli.views.system import SHOWN_WORKERS

READINGS: dict[str, tuple[str, Callable[[float], str]]] = {
    "launches": ("LAUNCHES", "{:,}".format),
    "step_seconds": ("STEP", short_time),
    "late_seconds": ("LATE", short_time),
    "cpu_cores": ("CPU", "{:.2f}".format),
    "memory_bytes": ("MEMORY", size),
    "hbm_bytes": ("HBM", size),
    "hbm_limit_bytes": ("HBM-LIMIT", size),
    "duty_cycle_percent": ("DUTY", "{:.0f}%".format),
}


def show_survey(survey: SystemSurvey, all_workers: bool = False) -> None:
    running = f", running {survey.run}" if survey.run else ""
    say(Styled(f"TPUSystem {survey.system}", bold=True), f"  {count(survey.hosts, 'host')}{running}")
    reason = f"{survey.diagnosis.reason}: " if survey.diagnosis else ""
    table(
        [[reason + survey.message], *([line] for _, line in findings.rows_of(survey.findings))], indent="  "
    )
    if survey.workers:
        say()
        _show_workers(survey, all_workers)
    for line in warning_lines(survey.warning):
        warn(one_line(line))


def _show_workers(survey: SystemSurvey, all_workers: bool) -> None:
    shown = survey.workers[: None if all_workers else SHOWN_WORKERS]
    slices = 1 + max(worker.slice for worker in survey.workers)
    blamed = {(one.slice, one.worker) for one in survey.diagnosis.culprits} if survey.diagnosis else set()
    notes = [_note(worker, blamed) for worker in shown]
    rows: list[list[Cell]] = [
        [
            worker_name(worker.slice, worker.worker, slices),
            worker.node or "-",
            *_cells(worker.readings, worker.unusual or ()),
            Styled(note, "yellow"),
        ]
        for worker, note in zip(shown, notes, strict=True)
    ]
    table(
        [[Styled("median", bold=True), "-", *_cells(survey.median, ()), ""], *rows],
        ["WORKER", "NODE", *(heading for heading, _ in READINGS.values()), "NOTE" if any(notes) else ""],
    )
    if (hidden := max(survey.hosts, len(survey.workers)) - len(shown)) > 0:
        say(f"... and {hidden:,} more. {_advice(survey, len(shown))}")
    if any(worker.unusual for worker in shown):
        say("* stands out from the other hosts.")


def _cells(readings: Readings, unusual: Container[str]) -> list[Cell]:
    cells: list[Cell] = []
    for name, (_, spell) in READINGS.items():
        value = getattr(readings, name)
        text = "-" if value is None else spell(value)
        cells.append(Styled(f"{text}*", "yellow", bold=True) if to_camel(name) in unusual else text)
    return cells


def _note(worker: SurveyedWorker, blamed: Container[tuple[int, int]]) -> str:
    notes = {"at fault": (worker.slice, worker.worker) in blamed, "no answer": not worker.answered}
    return ", ".join(note for note, holds in notes.items() if holds)


def _advice(survey: SystemSurvey, shown: int) -> str:
    held = len(survey.workers)
    if shown == held:
        return f"An answer holds only the {held:,} that stand out most."
    return "--all-workers lists them." if held >= survey.hosts else f"--all-workers lists the first {held:,}."
