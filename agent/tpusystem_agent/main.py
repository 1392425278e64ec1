"""Wires the agent together. The pod's command calls `main` once it has checked and unpacked the zip."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from pathlib import Path

from tpusystem.model import open_files, wire
from tpusystem.model.orders import Launch, Program
from tpusystem.model.reports import EXCERPT_LIMIT
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.launchers.runtime.first_fork_server import fork_the_first_server
from tpusystem_agent.supervisor.control_socket import ControlSocket
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.epoch.epoch import ProcessEpoch
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.operator_client.connection import MountedCredentials
from tpusystem_agent.supervisor.operator_client.download import Downloader
from tpusystem_agent.supervisor.operator_client.link import Link
from tpusystem_agent.supervisor.operator_client.worker import EpochControl, LocalWorker, UpdateReport
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.secrets import run_secrets
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.forking import ForkServer, Started
from tpusystem_agent.supervisor.starting.priming.primer import Primer
from tpusystem_agent.supervisor.starting.workspace import Workspace

log = logging.getLogger(__name__)

_LAST_REPORT_SECONDS = 1
# Not 0: Kueue counts a Succeeded pod as active, and would refuse its replacement.
_TERMINATED = 128 + signal.SIGTERM


def build_worker(system_uid: str, workspace: Workspace, helper: Started) -> LocalWorker:
    """A worker with real processes."""
    children = Children()
    primer = Primer(children, workspace.files)

    def machine(launch: Launch, program: Program | None, tell: UpdateReport) -> EpochControl:
        return ProcessEpoch(launch, program, tell, children, forker, primer, workspace)

    worker = LocalWorker(system_uid, machine, is_simulated())
    workspace.results.tell = worker.update_report
    forker = ForkServer(children, helper, variables.for_every_child(workspace), worker.declare_unfit)
    return worker


async def _serve(link: Link, workspace: Workspace, helper: Started) -> None:
    worker = build_worker(os.environ[wire.SYSTEM_UID], workspace, helper)
    log.info("Started%s.", ", with CPU devices standing in for chips" if worker.report.simulated else "")

    terminated = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, terminated.set)
    try:
        # The container may have died in the middle of a run.
        await workspace.remove_leftovers()
    except OSError as error:
        log.warning("Could not remove what an earlier run left: %s", error)
    worker.update_report(record=record_reader.left_behind(workspace.stacks))
    if unfinished := StoredAttempt.left_behind(Path(wire.WORK)):
        worker.update_report(excerpt=unfinished.excerpt(EXCERPT_LIMIT))
        await workspace.results.put_away(unfinished)
    # Before the first report, or the operator would take it that nothing is held.
    await workspace.results.load()

    def on_visit(visited: bool) -> None:
        worker.update_report(visited=visited)
        workspace.note_visit()

    try:
        await ControlSocket(workspace, on_visit).listen()
    except OSError as error:
        log.warning("Could not listen for `exec` and `cp`: %s", error)
    serving = tasks.start(link.serve(worker))
    waiting = asyncio.ensure_future(terminated.wait())
    await asyncio.wait([serving, waiting], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        sys.exit("The agent cannot go on, so its container restarts.")

    await worker.terminate()
    workspace.clear_caches()
    log.info("Stopped, and cleared the caches.")
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(link.flush(worker), _LAST_REPORT_SECONDS)
    await workspace.results.wait_for_copies()


def main() -> None:
    # A container's first process gets no signal for which it has no handler. Nothing needs stopping yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(_TERMINATED))
    pod_uid, credentials = os.environ[wire.POD_UID], MountedCredentials(Path(wire.CREDENTIALS))
    workspace = Workspace(Path(wire.WORK), Downloader(pod_uid, credentials).fetch)
    # JAX's coordinator has a connection to every host.
    open_files.raise_limit()
    # It imports JAX at once, while this pod's peers are being placed.
    helper = Started(*fork_the_first_server(variables.for_every_child(workspace)))
    run_secrets.close_own_memory()
    logging.basicConfig(level=logging.INFO, format="tpusystem: %(message)s", stream=sys.stdout)
    asyncio.run(_serve(Link(pod_uid, credentials), workspace, helper))
    sys.exit(_TERMINATED)
