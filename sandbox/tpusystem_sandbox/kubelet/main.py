"""The daemon's entry point. Its arguments are the sandbox's folder and the listening socket's descriptor."""

import asyncio
import logging
import socket
import sys
from pathlib import Path

import uvloop
from aiohttp import web

from tpusystem.model import open_files
from tpusystem_sandbox import pki
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.kubelet import metadata_server
from tpusystem_sandbox.kubelet.api import connect_as_admin
from tpusystem_sandbox.kubelet.autoscaler import Autoscaler
from tpusystem_sandbox.kubelet.claims import Provisioner
from tpusystem_sandbox.kubelet.image import Images
from tpusystem_sandbox.kubelet.node_pools import NodePools
from tpusystem_sandbox.kubelet.outside import Outside
from tpusystem_sandbox.kubelet.servers import control_app, kubelet_app
from tpusystem_sandbox.kubelet.services import Services
from tpusystem_sandbox.kubelet.surroundings import ClusterContext
from tpusystem_sandbox.network import CONTROL_PORT, Addresses
from tpusystem_sandbox.slicing.controller import SliceController


async def serve(folder: SandboxFolder, kubelet_socket: socket.socket) -> None:
    network = folder.network
    async with connect_as_admin(folder) as api:
        services = Services(api)
        node_pools = NodePools(
            ClusterContext(
                api,
                folder,
                Images(folder.cache / "image"),
                services,
                Addresses(network.pods),
                Outside.of_this_machine(),
                await metadata_server.start(network.host, folder.logs / "metadata-server.log"),
            )
        )
        controls = control_app(node_pools, Autoscaler(api, node_pools), SliceController(api, node_pools))
        control_socket = socket.create_server((network.host, CONTROL_PORT))
        for runner, listener in (
            # Cancellation frees a log follower that hangs up, without waiting for the container's next line.
            (
                web.AppRunner(kubelet_app(node_pools), access_log=None, handler_cancellation=True),
                kubelet_socket,
            ),
            (web.AppRunner(controls, access_log=None), control_socket),
        ):
            await runner.setup()
            await web.SockSite(runner, listener, ssl_context=pki.server_context(folder.pki)).start()
        await asyncio.gather(services.run(), Provisioner(api, folder).run())


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # A proxied connection takes two descriptors.
    open_files.raise_limit()
    uvloop.run(serve(SandboxFolder(Path(sys.argv[1])), socket.socket(fileno=int(sys.argv[2]))))


if __name__ == "__main__":
    main()
