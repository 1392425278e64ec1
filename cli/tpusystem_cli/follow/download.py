"""What `run` does around a run for `-i` and `--download`."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from tpusystem.api.run import Stdin
from tpusystem.client.errors import ClusterError, Incomplete
from tpusystem.client.pod_exec.relay import restoring_the_terminal
from tpusystem.client.runs.run import Run
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.progress import copy_progress

_LAST_OUTPUT_SECONDS = 5


def kind_of_input() -> Stdin:
    return Stdin.TERMINAL if os.isatty(0) and sys.stdout.isatty() else Stdin.PIPE


@contextmanager
def attached(run: Run, failed: threading.Event) -> Iterator[None]:
    """A run that has had only a part of its input must not pass for one that had all of it."""

    def attach() -> None:
        try:
            run.attach()
        except ClusterError as error:
            terminal.error(str(error))
            failed.set()
            with suppress(ClusterError):
                run.cancel()

    thread = threading.Thread(target=attach, daemon=True)
    with restoring_the_terminal():
        thread.start()
        yield
        thread.join(_LAST_OUTPUT_SECONDS)


def download(run: Run, paths: Sequence[str], workers: str | None, local: str = ".") -> bool:
    """Whether all of them came. Those of a sweep's runs go into folders of their own, with no bar."""
    is_complete, is_alone = True, local == "."
    for path in paths:
        try:
            with copy_progress() if is_alone else nullcontext() as progress:
                written = run.download(path, local, workers, progress)
            is_here = written == [Path()]
            terminal.note(
                f"Downloaded {'the files into the current folder' if is_here else listed(written)}."
            )
        except (ClusterError, InvalidSpec) as error:
            whose = "" if is_alone else f" of {run.name}"
            what = {"": "The output folder", ".": "The folder"}.get(path, path)
            how = "was not downloaded in full" if isinstance(error, Incomplete) else "was not downloaded"
            terminal.error(f"{what}{whose} {how}. {error}")
            is_complete = False
    if paths and is_complete:
        run.end_download()
    return is_complete
