"""A stand-in for the cloud's metadata server. It has no entries, and logs each request."""

import socket
from pathlib import Path

from aiohttp import web


async def start(host: str, log: Path) -> str:
    """Returns the address, as `GCE_METADATA_IP` takes it. The log gets a line for each request."""

    async def refuse(request: web.BaseRequest) -> web.Response:
        with log.open("a") as lines:
            print(request.method, request.raw_path, file=lines)
        return web.Response(status=404, text="The sandbox's simulated metadata server has no entries.\n")

    log.touch()
    listener = socket.create_server((host, 0))
    runner = web.ServerRunner(web.Server(refuse, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener).start()
    return f"{host}:{listener.getsockname()[1]}"
