"""Follows a new sweep until it ends, fetches its results, and gives the exit code."""

from collections.abc import Sequence

from tpusystem.client.sweeps.run_set import RunSet
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.follow import sweep_status
from tpusystem_cli.follow.cancelling import cancelling_on_interrupt
from tpusystem_cli.follow.sweep_download import SweepDownload


def follow_sweep(
    started: RunSet, sort: str | None, downloads: Sequence[str], workers: str | None, output: Format | None
) -> int:
    terminal.note(f"The sweep is {started.name}. Its output: {sweep_status.command_for(started, 'logs -f')}")
    with SweepDownload(started, downloads, workers) as download:
        with cancelling_on_interrupt(started, sweep_status.command_for(started, "runs --watch")):
            sweep_status.watch_until_ended(started, sort, download.note_changes)
        with exiting_on_termination():
            has_results = download.wait()
    return sweep_status.show_results(started, sort, output) or int(not has_results)
