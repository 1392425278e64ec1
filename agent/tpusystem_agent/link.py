"""Keeps a worker in touch with the operator: it posts the report and gets the order back.

The operator holds its answer until it has news. The request's body stays open meanwhile, and the
agent closes it to cut the wait short when it has news of its own. So neither side polls, and a new
report costs no new TLS handshake.
"""

import asyncio
import json
import logging
import random
from http import HTTPStatus

from tpusystem.model import archive, wire
from tpusystem.model.orders import Order
from tpusystem_agent.connection import Connection, Credentials, Refused, Response
from tpusystem_agent.worker import Worker

log = logging.getLogger(__name__)

_UNREACHABLE = (OSError, EOFError, ValueError, asyncio.TimeoutError, asyncio.LimitOverrunError)
_ANSWER_SECONDS = 10
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1.5


class Link:
    def __init__(self, pod_uid: str, credentials: Credentials) -> None:
        self._pod_uid = pod_uid
        self._credentials = credentials
        self._leader: str | None = None
        self._pause = _FIRST_PAUSE
        self._delivered = -1
        self._answered = asyncio.Event()

    async def serve(self, worker: Worker) -> None:
        """Never returns. While the operator is away, the worker carries on with its last order."""
        complaint = ""
        while True:
            try:
                await self._converse(worker)
            except _UNREACHABLE as error:
                if complaint != repr(error):
                    complaint = repr(error)
                    log.warning("Cannot reach the operator, and will keep trying: %s", complaint)
                self._leader = None
                await asyncio.sleep(self._pause * random.uniform(0.5, 1))
                self._pause = min(self._pause * 2, _LONGEST_PAUSE)

    async def flush(self, worker: Worker) -> None:
        """Returns once the operator has the worker's latest report."""
        sequence = worker.report.sequence
        while self._delivered < sequence:
            self._answered.clear()
            worker.has_news.set()
            await self._answered.wait()

    async def fetch(self, digest: str) -> bytes:
        """One piece of a run's code. It waits out an absent operator, but not a missing piece."""
        while True:
            try:
                response = await self._get(wire.PIECE_PATH.format(pod=self._pod_uid, digest=digest))
            except _UNREACHABLE as error:
                log.warning("Cannot fetch the run's code, and will keep trying: %r", error)
            else:
                if response.status == HTTPStatus.OK and archive.digest_of(response.body) == digest:
                    return response.body
                if response.status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
                    raise LookupError(f"piece {digest[:12]} of the archive is missing; upload the code again")
            await asyncio.sleep(1)

    async def _get(self, path: str) -> Response:
        connection = await Connection.open(self._credentials, self._leader)
        try:
            connection.get(path)
            return await asyncio.wait_for(connection.response(), 6 * _ANSWER_SECONDS)
        finally:
            connection.close()

    async def _converse(self, worker: Worker) -> None:
        connection = await Connection.open(self._credentials, self._leader)
        try:
            while True:
                sequence = worker.report.sequence
                response = await self._poll(connection, worker)
                if response.status == HTTPStatus.TEMPORARY_REDIRECT and not self._leader:
                    self._leader = response.headers["location"]
                    return
                if response.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
                    raise Refused(response)
                self._pause, self._delivered = _FIRST_PAUSE, sequence
                self._answered.set()
                if response.body:
                    await worker.obey(wire.decode(Order, json.loads(response.body)))
        finally:
            connection.close()

    async def _poll(self, connection: Connection, worker: Worker) -> Response:
        worker.has_news.clear()
        connection.begin_post(wire.REPORT_PATH.format(pod=self._pod_uid), wire.encode(worker.report))
        answer = asyncio.ensure_future(connection.response())
        news = asyncio.ensure_future(worker.has_news.wait())
        try:
            await asyncio.wait([answer, news], timeout=wire.POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            connection.end_post()
            return await asyncio.wait_for(answer, _ANSWER_SECONDS)
        except RuntimeError as error:
            # Some event loops say so when a write meets a connection that has just closed.
            raise ConnectionResetError(str(error)) from error
        finally:
            news.cancel()
            if not answer.cancel() and not answer.cancelled():
                answer.exception()
