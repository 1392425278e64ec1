"""Looks after the system that `run --rm` made for its run."""

import threading
from contextlib import suppress

from tpusystem.api.outputs import SystemOutputs
from tpusystem.api.system import TPUSystem
from tpusystem.client.client import Client
from tpusystem.client.errors import ClusterError, NotFound
from tpusystem.client.kube.parsing import parse
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import LINGER_SECONDS
from tpusystem.client.systems.status import situation
from tpusystem_cli.console import terminal

_COPY_SECONDS = 10


def remove_own_system(client: Client, started: Run, has_results: bool) -> bool:
    """Returns whether the system is gone or will go by itself."""
    with suppress(NotFound):
        status = started.status()
        if status.held_outputs and status.storage and has_results:
            # The download may have passed over another version of a file, which must reach the storage.
            if not started.wait_until_released(_COPY_SECONDS):
                terminal.note(f"TPUSystem {started.system} goes by itself once its files are on the storage.")
                return True
        elif status.held_outputs:
            held = SystemOutputs(runs=(started.name,), bytes=status.held_outputs.bytes)
            advice = (
                "For a file of which workers wrote several versions, name its path and add --workers all."
                if started.resource["spec"].get("download")
                else "Next time, use --download, --discard or storage."
            )
            terminal.error(
                f"TPUSystem {started.system} stays, with its nodes. {held.describe(started.system)} "
                f"It goes by itself then. {advice}"
            )
            return False
    if has_results:
        with suppress(ClusterError):  # The operator removes it too, and the run's result matters more.
            client.runs.remove_own_system(started)
    else:
        terminal.note(
            f"The workers stay for {LINGER_SECONDS} s after the run, and while a shell or a copy is open: "
            f"kubectl tpu shell {started.name}"
        )
    return True


def cancel_if_stalled(client: Client, started: Run, stalled: threading.Event) -> None:
    """A run waits for its system to be repaired, but nobody will repair one that was made for it alone."""
    with suppress(ClusterError):
        system = parse(TPUSystem, client.systems.wait_until_stalled(started.system))
        terminal.error(f"TPUSystem {started.system} cannot become ready. {situation(system)}")
        stalled.set()
        started.cancel()
