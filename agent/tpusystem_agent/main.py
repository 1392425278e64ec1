"""Wires the agent together. The pod's command calls `main` once it has checked and unpacked the zip."""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path

from tpusystem.model import open_files, wire
from tpusystem_agent.launchers.runtime.first_fork_server import fork_the_first_server
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.lifecycle import Supervisor
from tpusystem_agent.supervisor.operator_client.connection import MountedCredentials
from tpusystem_agent.supervisor.operator_client.download import Downloader
from tpusystem_agent.supervisor.operator_client.link import Link
from tpusystem_agent.supervisor.secrets import run_secrets
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.forking import StartedServer
from tpusystem_agent.supervisor.update.installations import Installations, running_digest

# Not 0: Kueue counts a Succeeded pod as active, and would refuse its replacement.
_TERMINATED = 128 + signal.SIGTERM


def main() -> None:
    # A container's first process gets no signal for which it has no handler. Nothing needs stopping yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(_TERMINATED))
    # An agent blocks it before it updates itself.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    paths = Paths(Path(wire.WORK))
    Installations(paths.work).resume()
    # JAX's coordinator has a connection to every host.
    open_files.raise_limit()
    # The fork server imports JAX at once, while this pod's peers are being placed.
    fork_server = fork_the_first_server(variables.for_every_child(paths))
    run_secrets.close_own_memory()
    logging.basicConfig(level=logging.INFO, format="tpusystem: %(message)s", stream=sys.stdout)
    asyncio.run(_serve(paths, fork_server))
    sys.exit(_TERMINATED)


async def _serve(paths: Paths, fork_server: StartedServer) -> None:
    pod_uid, credentials = os.environ[wire.POD_UID], MountedCredentials(Path(wire.CREDENTIALS))
    fetch = Downloader(pod_uid, credentials).fetch
    supervisor = Supervisor(os.environ[wire.SYSTEM_UID], running_digest(), paths, fetch, fork_server)
    await supervisor.serve(Link(pod_uid, credentials))
