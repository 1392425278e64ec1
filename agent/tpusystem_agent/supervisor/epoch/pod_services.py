"""The parts of the supervisor that outlive epochs."""

from dataclasses import dataclass

from tpusystem_agent.supervisor.control_socket import ControlSocket
from tpusystem_agent.supervisor.disk.code_store import CodeStore
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.leftovers import Leftovers
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.disk.result_store import ResultStore
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.starting.forking import ForkServer
from tpusystem_agent.supervisor.starting.priming.primer import Primer


@dataclass(frozen=True)
class PodServices:
    paths: Paths
    disk: DiskThread
    code: CodeStore
    results: ResultStore
    leftovers: Leftovers
    children: Children
    fork_server: ForkServer
    primer: Primer
    control_socket: ControlSocket
