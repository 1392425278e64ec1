"""The HTTPS endpoint that agents connect to. An agent can ask only about its own pod."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from tpusystem.api.system import TPUSystem
from tpusystem.model import labels, wire
from tpusystem.model.reports import Report
from tpusystem_operator.agents.chunks import ChunkReader
from tpusystem_operator.agents.rate_limit import RateLimit
from tpusystem_operator.agents.reports import parse_report
from tpusystem_operator.agents.sessions import Sessions
from tpusystem_operator.agents.tokens import Tokens
from tpusystem_operator.facts import Key, Owner, key_of
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError, Kube
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.manifests import bundle

REPORTS_A_SECOND = 50
_REPORT_BURST = 200
_CHUNKS_A_SECOND = 200
# The largest upload has some 350 chunks, and more if its files are small.
_CHUNK_BURST = 1000
_READ_SECONDS = 5
_WAIT_SECONDS = wire.POLL_SECONDS + _READ_SECONDS
_SWEEP_SECONDS = 5


class Endpoint:
    def __init__(
        self, api: Kube, cache: Cache, sessions: Sessions, lease: Lease, caught_up: asyncio.Event
    ) -> None:
        self._cache = cache
        self._sessions = sessions
        self._lease = lease
        self._caught_up = caught_up
        self._tokens = Tokens(api)
        self._chunks = ChunkReader(api)
        self._reports = RateLimit(REPORTS_A_SECOND, _REPORT_BURST)
        self._chunk_requests = RateLimit(_CHUNKS_A_SECOND, _CHUNK_BURST)
        self._reviews = RateLimit(per_second=1, burst=10)
        self._bad_tokens = RateLimit(per_second=5, burst=50)
        self._in_use: set[web.RequestHandler] = set()
        self._lately_used: set[web.RequestHandler] = set()

    def application(self) -> web.Application:
        application = web.Application(handler_args={"read_bufsize": wire.REPORT_BYTES // 2})
        application.router.add_post(wire.REPORT_PATH, self._report)
        application.router.add_get(wire.CHUNK_PATH.replace("{digest}", "{digest:[0-9a-f]{64}}"), self._chunk)
        return application

    async def serve(self, host: str, port: int, tls: ssl.SSLContext) -> None:
        runner = web.AppRunner(
            self.application(),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0,
            auto_decompress=False,
        )
        await runner.setup()
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=4096).start()
        assert runner.server
        old: set[web.RequestHandler] = set()
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            # An agent always has a request open, so a connection that has none is only taking up memory.
            connections = set(runner.server.connections)
            for connection in (connections & old) - self._in_use - self._lately_used:
                connection.force_close()
            old, self._lately_used = connections, set()
            self._tokens.forget_expired()
            for limit in (self._reports, self._chunk_requests, self._reviews, self._bad_tokens):
                limit.forget_idle()

    async def _report(self, request: web.Request) -> web.Response:
        async with self._admitted(request, self._reports) as (owner, pod):
            report = await _read_report(request)
            if not self._cache.live_system(owner):
                # The pod will be deleted soon. If we refused, every agent of a large system would keep
                # retrying.
                await _wait(request, asyncio.get_running_loop().create_future())
                return web.Response(status=204)
            self._sessions.record_report(owner, pod, report)
            poll = self._sessions.poll(pod)
            hung_up = False
            try:
                if not self._sessions.order_for(owner, pod, report):
                    await self._hold(request, poll, owner, pod, report)
            except asyncio.CancelledError:
                hung_up = True
                raise
            finally:
                self._sessions.end_poll(owner, pod, poll, hung_up)
            order = self._sessions.order_for(owner, pod, report)
            if not self._lease.is_held:
                raise web.HTTPServiceUnavailable(text="This operator cannot be sure that it still leads.")
            return web.Response(body=wire.encode(order)) if order else web.Response(status=204)

    async def _hold(
        self, request: web.Request, poll: "asyncio.Future[None]", owner: Owner, pod: str, report: Report
    ) -> None:
        """Before its first epoch an agent reports less often, so its open request counts as contact."""
        await _wait(request, poll)
        for _ in range(0 if report.epoch else int(wire.FIRST_POLL_SECONDS / _WAIT_SECONDS)):
            if poll.done() or request.content.is_eof():
                return
            self._sessions.record_report(owner, pod, report)
            await asyncio.wait([poll], timeout=_WAIT_SECONDS)

    async def _chunk(self, request: web.Request) -> web.Response:
        async with self._admitted(request, self._chunk_requests) as (owner, _):
            if not (system := self._cache.live_system(owner)):
                raise _unowned()
            if request.match_info["digest"] == bundle.agent().sha256:
                return web.Response(body=bundle.agent().data)
            chunk = await self._chunks.read(self._store_of(system), request.match_info["digest"])
            if chunk is None:
                raise web.HTTPNotFound(text="This system has no such chunk.")
            return web.Response(body=chunk)

    def _store_of(self, system: TPUSystem) -> Key:
        """The code of a run with a selector is kept once, for all systems of its namespace."""
        key, active = key_of(system), system.status.active_run
        run = self._cache.runs.get(key, {}).get(active.uid) if active else None
        return Key(key.namespace, labels.ANY_SYSTEM) if run and not run.spec.system else key

    @contextlib.asynccontextmanager
    async def _admitted(self, request: web.Request, limit: RateLimit) -> AsyncIterator[tuple[Owner, str]]:
        if not self._lease.has_led:
            if self._lease.leader:
                raise web.HTTPTemporaryRedirect(self._lease.leader + request.rel_url.raw_path)
            raise web.HTTPServiceUnavailable(text="No operator leads yet.")
        pod = request.match_info["pod"]
        self._in_use.add(request.protocol)
        try:
            await self._authenticate(request, pod)
            if limit.is_spent(pod):
                raise web.HTTPTooManyRequests(text=f"A pod may send {limit.per_second:g} of these a second.")
            limit.charge(pod)
            await self._caught_up.wait()
            if pod not in self._cache.owners:
                raise _unowned()
            yield self._cache.owners[pod], pod
            self._lately_used.add(request.protocol)
        except ApiError as error:
            raise web.HTTPServiceUnavailable(text="The API server cannot be reached.") from error
        finally:
            self._in_use.discard(request.protocol)

    async def _authenticate(self, request: web.Request, pod: str) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer" or not token.isascii() or token.count(".") != 2:
            raise web.HTTPUnauthorized(text="Present the pod's token.")
        if self._tokens.is_known(token, pod):
            return
        # Each review is a request to the API server, so a flood of tokens must not be passed on to it.
        caller = request.remote or ""
        if self._bad_tokens.is_spent(caller) or self._reviews.is_spent(caller + pod):
            raise web.HTTPTooManyRequests(text="Too many tokens that were refused.")
        self._reviews.charge(caller + pod)
        bound_to = await self._tokens.review(token)
        if bound_to != pod:
            self._bad_tokens.charge(caller)
            if bound_to is None:
                raise web.HTTPUnauthorized(text="The token is not valid.")
            raise web.HTTPForbidden(text="The token belongs to another pod.")


async def _read_report(request: web.Request) -> Report:
    if (request.content_length or 0) > wire.REPORT_BYTES:
        raise _too_large()
    try:
        async with asyncio.timeout(_READ_SECONDS):
            line = await request.content.readline()
    except TimeoutError:
        raise web.HTTPRequestTimeout from None
    except (ValueError, HttpProcessingError):
        raise _too_large() from None
    try:
        return parse_report(line)
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"The report is malformed: {str(error)[:300]}") from None


def _unowned() -> web.HTTPException:
    return web.HTTPForbidden(text="This pod belongs to no TPUSystem.")


def _too_large() -> web.HTTPException:
    limit = wire.REPORT_BYTES
    return web.HTTPRequestEntityTooLarge(limit, text=f"A report may have {limit} bytes.")


async def _wait(request: web.Request, poll: "asyncio.Future[None]") -> None:
    """Waits until there is an order, or until the agent ends its request to send a new report."""
    if request.content.is_eof():
        return
    request.content.on_eof(lambda: None if poll.done() else poll.set_result(None))
    await asyncio.wait([poll], timeout=_WAIT_SECONDS)
