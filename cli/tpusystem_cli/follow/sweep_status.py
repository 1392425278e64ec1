"""Shows the status of many runs: a live table while they run, and their results when all have ended."""

import shlex
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.run_lists import not_rerun
from tpusystem.client.diagnostics.explanation import warnings_in
from tpusystem.client.kube.parsing import parse_each
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.status import UNSEEN, UNSEEN_SECONDS
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit_list
from tpusystem_cli.follow.exit_codes import INTERRUPTED
from tpusystem_cli.views import findings
from tpusystem_cli.views.runs import best_first, sweep_table, tally, warn_if_unreported
from tpusystem_cli.views.warnings import show_warnings, warnings_of

_LINES_AROUND_THE_TABLE = 5
_LIVE_WARNINGS = 2
_NEEDS_A_PERSON = ("SystemNotFound", "SystemNotReady")


def command_for(runs: RunSet, verb: str) -> str:
    return f"kubectl tpu {verb} -l {shlex.quote(str(runs.selector))}"


def watch_until_ended(
    runs: RunSet, sort: str | None, on_change: Callable[[Sequence[TPURun]], None] = lambda _: None
) -> None:
    with (_live_table if sys.stderr.isatty() else _line_for_each_change)(sort) as show:
        for changed in runs.changes():
            show(changed)
            on_change(changed)


def show_results(runs: RunSet, sort: str | None, output: Format | None) -> int:
    """Returns the exit code: 0 only if every run succeeded."""
    resources = {run.name: run.resource for run in runs.as_last_seen()}
    ended = best_first(parse_each(TPURun, resources.values()), sort)
    if output:
        emit_list((resources[run.metadata.name] for run in ended), output)
    else:
        terminal.table(*sweep_table(ended))
    show_warnings(ended)
    warn_if_unreported(ended, sort)
    terminal.note(tally(ended))
    if failed := [run for run in ended if run.status.phase is RunPhase.FAILED]:
        first = failed[0]
        terminal.error(terminal.one_line(f"TPURun {first.metadata.name} failed. {first.status.message}"))
        terminal.note(f"Its output: kubectl tpu logs {first.metadata.name}")
        terminal.note(f"To run the failed ones again: {command_for(runs, 'rerun')}")
        return 1
    return 0 if all(run.status.phase is RunPhase.SUCCEEDED for run in ended) else INTERRUPTED


Show = Callable[[Sequence[TPURun]], None]


@contextmanager
def _live_table(sort: str | None) -> Iterator[Show]:
    console, latest = Console(stderr=True), dict[str, TPURun]()

    def render() -> Group:
        # This is on another thread, and `list` copies in one step.
        runs = best_first(not_rerun(list(latest.values())), sort)
        warnings = warnings_of(runs, _LIVE_WARNINGS)
        room = max(console.height - _LINES_AROUND_THE_TABLE - len(warnings), 1)
        shown = _runs_that_fit(runs, room)
        lines = [
            Text.assemble(*((part.text, "bold" if part.bold else part.colour or "") for part in parts))
            for parts in terminal.aligned(*sweep_table(shown))
        ]
        lines += [Text.assemble(("Warning: ", "yellow"), warning) for warning in warnings]
        lines += [Text(terminal.one_line(text)) for text in (tally(runs), _reason_for_waiting(runs)) if text]
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(*lines if runs else ())

    with Live(console=console, get_renderable=render, refresh_per_second=2, transient=True):
        yield lambda changed: latest.update({run.metadata.name: run for run in changed})


@contextmanager
def _line_for_each_change(_: str | None) -> Iterator[Show]:
    latest, said = dict[str, TPURun](), set[str]()

    def show(changed: Sequence[TPURun]) -> None:
        for run in changed:
            name, status = run.metadata.name, run.status
            old, latest[name] = latest.get(name), run
            is_news = old is None or (old.status.phase, old.status.attempt) != (status.phase, status.attempt)
            if is_news and status.phase and (status.attempt or status.finished):
                terminal.note(terminal.one_line(f"{name}: {status.phase.value}. {status.message or ''}"))
            elif status.reason in _NEEDS_A_PERSON and status.message and status.message not in said:
                said.add(status.message)
                terminal.note(terminal.one_line(f"Queued: {status.message}"))
            for warning in _new_warnings(run, old):
                if warning not in said:
                    said.add(warning)
                    terminal.warn(terminal.one_line(f"{name}: {warning}"))

    def warn_if_unseen() -> None:
        if not any(run.status.phase for run in list(latest.values())):
            terminal.note(UNSEEN)

    timer = threading.Timer(UNSEEN_SECONDS, warn_if_unseen)
    timer.daemon = True
    timer.start()
    try:
        yield show
    finally:
        timer.cancel()


def _new_warnings(run: TPURun, old: TPURun | None) -> Iterator[str]:
    """The warnings of a run that has ended are shown later, with the results."""
    if run.status.finished:
        return
    yield from warnings_in(run.status)
    told = {one.identity for one in (old and old.status.findings) or ()}
    yield from (findings.line_of(one) for one in run.status.findings or () if one.identity not in told)
    found, known = run.status.diagnosis, old.status.diagnosis if old else None
    if found and not (known and known.reason == found.reason):
        yield f"{found.reason}: {found.message}"


def _runs_that_fit(runs: Sequence[TPURun], room: int) -> list[TPURun]:
    """Runs that are running get a line first."""
    running_first = sorted(runs, key=lambda run: run.status.phase is not RunPhase.RUNNING)
    names = {run.metadata.name for run in running_first[:room]}
    return [run for run in runs if run.metadata.name in names]


def _reason_for_waiting(runs: Sequence[TPURun]) -> str | None:
    if any(run.status.phase is RunPhase.RUNNING for run in runs):
        return None
    waiting = next((run for run in runs if not run.status.finished), None)
    return (waiting.status.message or UNSEEN) if waiting else None
