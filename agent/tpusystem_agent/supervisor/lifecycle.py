"""The supervisor's life: it clears up after an earlier start, follows orders, and stops at SIGTERM."""

import asyncio
import contextlib
import logging
import signal
import sys

from tpusystem.model.reports import EXCERPT_LIMIT
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.local_cache.chunks import Fetch
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.control_socket import ControlSocket
from tpusystem_agent.supervisor.disk.code_store import CodeStore
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.leftovers import Leftovers
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.disk.result_store import ResultStore
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.epoch.epoch import Epoch
from tpusystem_agent.supervisor.epoch.pod_services import PodServices
from tpusystem_agent.supervisor.latest_attempt import LatestAttempt
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.operator_client.link import Link
from tpusystem_agent.supervisor.operator_client.worker import LocalWorker
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.forking import ForkServer, StartedServer
from tpusystem_agent.supervisor.starting.priming.primer import Primer
from tpusystem_agent.supervisor.update.installations import Installations
from tpusystem_agent.supervisor.update.updater import Updater

log = logging.getLogger(__name__)

_LAST_REPORT_SECONDS = 1


class Supervisor:
    def __init__(
        self, system_uid: str, agent: str, paths: Paths, fetch: Fetch, fork_server: StartedServer
    ) -> None:
        self.worker = LocalWorker(system_uid, lambda *order: Epoch(self._pod, *order), is_simulated(), agent)
        children, disk = Children(), DiskThread()
        results = ResultStore(paths.work, disk, self.worker.update_report)
        self._pod: PodServices = PodServices(
            paths=paths,
            disk=disk,
            code=CodeStore(paths, disk, fetch),
            results=results,
            leftovers=Leftovers(paths.work),
            children=children,
            fork_server=ForkServer(
                children, fork_server, variables.for_every_child(paths), self.worker.declare_unfit
            ),
            primer=Primer(children, paths.files),
            control_socket=ControlSocket(paths.control_socket, results, self.worker.update_report),
        )
        self._updater = Updater(self.worker, Installations(paths.work), fetch, children, self._finish_writing)

    async def serve(self, link: Link) -> None:
        """Returns once the pod has been told to go, and its run has stopped."""
        log.info("Started%s.", ", with CPU devices standing in for chips" if is_simulated() else "")
        terminated = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, terminated.set)
        await self._recover()
        try:
            await self._pod.control_socket.listen()
        except OSError as error:
            log.warning("Could not listen for `exec` and `cp`: %s", error)
        serving = [tasks.start(link.serve(self.worker)), tasks.start(self._updater.serve(link))]
        waiting = asyncio.ensure_future(terminated.wait())
        await asyncio.wait([*serving, waiting], return_when=asyncio.FIRST_COMPLETED)
        if any(task.done() for task in serving):
            sys.exit("The agent cannot go on, so its container restarts.")
        await self._shut_down(link)

    async def _recover(self) -> None:
        """The container may have died in the middle of a run."""
        pod = self._pod
        try:
            await asyncio.to_thread(pod.leftovers.remove)
        except OSError as error:
            log.warning("Could not remove what an earlier run left: %s", error)
        self.worker.update_report(record=record_reader.left_behind(pod.paths.epoch_dir))
        if unfinished := StoredAttempt.left_behind(pod.paths.work):
            self.worker.update_report(excerpt=unfinished.excerpt(EXCERPT_LIMIT))
            await pod.results.put_away(unfinished)
        if stored := unfinished or StoredAttempt.last_finished(pod.paths.work):
            pod.control_socket.latest = LatestAttempt.of_an_earlier_agent(stored, pod.paths)
        # Without this, the first report would tell the operator that no outputs are held.
        await pod.results.load()

    async def _finish_writing(self) -> None:
        if ended := self._pod.control_socket.ended_attempt():
            await self._pod.results.keep_later_files(ended)
        await self._pod.results.wait_for_copies()

    async def _shut_down(self, link: Link) -> None:
        await self.worker.terminate()
        remove(self._pod.paths.caches)
        log.info("Stopped, and cleared the caches.")
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(link.flush(self.worker), _LAST_REPORT_SECONDS)
        await self._pod.results.wait_for_copies()
