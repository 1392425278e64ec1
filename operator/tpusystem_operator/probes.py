"""The plain HTTP port for the kubelet and for Prometheus."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest


async def serve(host: str, port: int, registry: CollectorRegistry, is_deaf: Callable[[], bool]) -> None:
    async def health(_: web.Request) -> web.Response:
        if is_deaf():
            raise web.HTTPServiceUnavailable(text="The watches have stopped hearing from the API server.")
        return web.Response(text="ok")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
