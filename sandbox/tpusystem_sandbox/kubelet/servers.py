"""The daemon's two ports: logs and exec for the API server, and the pools' controls for the owner."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.kubelet import exec_sessions
from tpusystem_sandbox.kubelet.autoscaler import Autoscaler
from tpusystem_sandbox.kubelet.node_pools import NodePools
from tpusystem_sandbox.pki import ADMIN, API_SERVER
from tpusystem_sandbox.slicing.controller import SliceController

Action = Callable[..., Awaitable[object]]


def kubelet_app(node_pools: NodePools) -> web.Application:
    async def logs(request: web.Request) -> web.StreamResponse:
        namespace, pod, name = (request.match_info[key] for key in ("namespace", "pod", "container"))
        query, container = request.query, node_pools.container(namespace, pod, name)
        if container is None:
            raise web.HTTPNotFound(text=f'pod "{pod}" does not run on this node')
        previous = query.get("previous") == "true"
        log = container.previous_log if previous else container.log
        if log is None and previous:
            raise web.HTTPBadRequest(text=f'previous terminated container "{name}" in pod "{pod}" not found')
        if log is None:
            reason = container.state.get("waiting", {}).get("reason", "it never started")
            raise web.HTTPBadRequest(text=f'container "{name}" in pod "{pod}" is waiting to start: {reason}')
        since = 0.0
        if "sinceTime" in query:
            since = datetime.fromisoformat(query["sinceTime"]).timestamp()
        elif "sinceSeconds" in query:
            since = time.time() - int(query["sinceSeconds"])
        tail = int(query["tailLines"]) if "tailLines" in query else None
        allowance = int(query.get("limitBytes", sys.maxsize))
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError):
            await response.prepare(request)
            async for data in log.read(
                query.get("follow") == "true", tail, since, query.get("timestamps") == "true"
            ):
                await response.write(data[:allowance])
                if (allowance := allowance - len(data)) <= 0:
                    break
        return response

    async def execute(request: web.Request) -> web.StreamResponse:
        container = node_pools.container(
            *(request.match_info[key] for key in ("namespace", "pod", "container"))
        )
        process = container.process if container else None
        if not (process and process.launch and (family := process.processes())):
            raise web.HTTPInternalServerError(
                text=f'container not found ("{request.match_info["container"]}")'
            )
        return await exec_sessions.serve(request, family[0].pid, process.launch)

    async def unsupported(_: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(
            text="the sandbox's kubelet serves logs and exec, but not attach or port-forward"
        )

    app = _app_for(API_SERVER)
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    app.router.add_route("*", "/exec/{namespace}/{pod}/{container}", execute)
    app.router.add_route("*", "/{rest:.*}", unsupported)
    return app


def control_app(node_pools: NodePools, autoscaler: Autoscaler, slices: SliceController) -> web.Application:
    changes: list[Action] = [
        node_pools.add_pool,
        autoscaler.add_autoscaled_pool,
        autoscaler.remove_pool,
        node_pools.add_image,
        node_pools.fault,
        node_pools.clear_fault,
        slices.enable_slices,
        slices.set_slice_delays,
        slices.hardware.set_cube_state,
    ]
    questions: list[Action] = [node_pools.pools, node_pools.container_pids]
    one_change_at_a_time = asyncio.Lock()

    async def perform(action: Action, request: web.Request) -> web.StreamResponse:
        try:
            async with one_change_at_a_time if action in changes else nullcontext():
                return web.json_response(await action(**await request.json()))
        except (ApiError, SandboxError) as error:
            raise web.HTTPBadRequest(text=str(error)) from error

    async def ready(_: web.Request) -> web.StreamResponse:
        return web.Response()

    app = _app_for(ADMIN)
    app.router.add_get("/readyz", ready)
    for action in (*changes, *questions):
        app.router.add_post(f"/{action.__name__}", partial(perform, action))
    return app


def _app_for(client: str) -> web.Application:
    @web.middleware
    async def only_that_client(request: web.Request, handler: Handler) -> web.StreamResponse:
        certificate = request.get_extra_info("peercert") or {}
        if (("commonName", client),) not in certificate.get("subject", ()):
            raise web.HTTPForbidden(text=f"this port answers only {client}")
        return await handler(request)

    return web.Application(middlewares=[only_that_client])
