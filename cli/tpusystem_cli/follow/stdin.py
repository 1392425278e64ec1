"""Passes standard input on to a run, for `run -i`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tpusystem.client.errors import ClusterError
from tpusystem.client.pod_exec.own_terminal import restoring_the_terminal
from tpusystem.client.runs.run import Run
from tpusystem_cli.console import terminal

_LAST_OUTPUT_SECONDS = 5


@contextmanager
def forwarding_stdin(run: Run, failed: threading.Event) -> Iterator[None]:
    """If the connection breaks, it sets `failed` and cancels the run, which got only part of its input."""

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
