"""Stays with a run or a sweep until it ends, and fetches its results."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from tpusystem.api.outputs import SystemOutputs
from tpusystem.api.run import Stdin
from tpusystem.api.system import TPUSystem
from tpusystem.client.client import Client
from tpusystem.client.errors import ClusterError, NotFound
from tpusystem.client.kube.kinds import CLAIMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import LINGER_SECONDS
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.lifecycle import situation
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit
from tpusystem_cli.console.interrupts import cancelling_on_interrupt, exiting_on_termination
from tpusystem_cli.follow import download as run_extras
from tpusystem_cli.follow import sweep_status
from tpusystem_cli.follow.run_output import Attachment, exit_code, select_workers
from tpusystem_cli.follow.sweep_download import SweepDownload

_COPY_SECONDS = 10


def stay_with_run(
    client: Client,
    started: Run,
    rm: bool,
    download: Sequence[str],
    workers: str | None,
    output: Format | None,
) -> int:
    failed, stdin = threading.Event(), started.resource["spec"].get("stdin")
    with cancelling_on_interrupt(started), run_extras.attached(started, failed) if stdin else nullcontext():
        if rm:
            threading.Thread(target=_cancel_if_stalled, args=(client, started, failed), daemon=True).start()
        has_terminal = stdin == Stdin.TERMINAL
        status = Attachment(started, select_workers(workers, None), output is not None, has_terminal).show()
    with exiting_on_termination():
        has_results = not status.attempt or run_extras.download(started, download, workers)
    is_removed = not rm or _remove_own_system(client, started, has_results)
    if output:
        emit(started.resource | {"status": status.to_resource()}, output)
    return 1 if failed.is_set() else exit_code(status) or int(not (has_results and is_removed))


def stay_with_sweep(
    started: RunSet, sort: str | None, download: Sequence[str], workers: str | None, output: Format | None
) -> int:
    terminal.note(f"The sweep is {started.name}. Its output: {sweep_status.command_for(started, 'logs -f')}")
    with SweepDownload(started, download, workers) as downloads:
        with cancelling_on_interrupt(started, sweep_status.command_for(started, "runs --watch")):
            sweep_status.watch_until_ended(started, sort, downloads.note_changes)
        with exiting_on_termination():
            has_results = downloads.wait()
    return sweep_status.show_results(started, sort, output) or int(not has_results)


def _remove_own_system(client: Client, started: Run, has_results: bool) -> bool:
    """Whether it is gone, or will go by itself."""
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


def _cancel_if_stalled(client: Client, started: Run, stalled: threading.Event) -> None:
    """A run waits for its system to be repaired, but nobody will repair one that was made for it alone."""
    with suppress(ClusterError):
        system = parse(TPUSystem, client.systems.wait_until_stalled(started.system))
        terminal.error(f"TPUSystem {started.system} cannot become ready. {situation(system)}")
        stalled.set()
        started.cancel()


def require_a_place_for_outputs(client: Client, system_fields: Mapping[str, Any]) -> None:
    """For `--rm --detach`, where nobody stays to fetch them."""
    if system_fields.get("runs_folder") or system_fields.get("discard_outputs"):
        return
    if not client.server.find(CLAIMS.path(client.namespace, RUNS_CLAIM)):
        raise InvalidSpec(
            f"With --rm and --detach the run's outputs would go with its system, because the namespace "
            f"{client.namespace} has no storage. Make it with `kubectl tpu storage create`, or add --discard."
        )
