"""Shows what a command is waiting for. Rich is slow to import, and most runs never need it."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tpusystem_cli.console import terminal


@contextmanager
def progress(if_interrupted: str | None = None) -> Iterator[Callable[[str], None]]:
    """On a terminal, one live line that leaves a trace of each phase. Elsewhere, one line per change."""
    try:
        if sys.stderr.isatty():
            with _live() as show:
                yield show
        else:
            yield terminal.note
    except KeyboardInterrupt:
        if if_interrupted:
            terminal.note(if_interrupted)
        raise


@contextmanager
def copy_progress() -> Iterator[Callable[[int, int], None]]:
    """A bar, on a terminal only."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn

    columns = BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def upload_progress(sentence: str) -> Iterator[Callable[[int, int], None]]:
    if sentence:
        terminal.note(terminal.one_line(sentence))
    try:
        with copy_progress() as show:
            yield show
    except KeyboardInterrupt:
        terminal.note("What has arrived is kept, and the same command goes on from there.")
        raise


@contextmanager
def _live() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.status import Status
    from rich.text import Text

    console, started, shown = Console(stderr=True), time.monotonic(), ""

    def show(message: str) -> None:
        nonlocal shown
        phase, colon, _ = shown.partition(": ")
        if colon and not message.startswith(phase):
            console.print(Text(f"{time.monotonic() - started:5.1f}s  {shown}", style="dim"))
        shown = terminal.printable(message)
        spinner.update(Text(shown))

    with Status("", console=console) as spinner:
        yield show
        show("")
