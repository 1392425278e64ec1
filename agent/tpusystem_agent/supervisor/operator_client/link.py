"""Keeps a worker in touch with the operator: it posts the report and gets the order back.

The operator holds its answer until it has news. The request's body stays open meanwhile, and the
agent closes it to cut the wait short when it has news of its own. So neither side polls, and a new
report costs no new TLS handshake.
"""

import asyncio
import json
import time
from http import HTTPStatus

from tpusystem.model import wire
from tpusystem.model.orders import Order
from tpusystem_agent.supervisor.operator_client.connection import (
    Credentials,
    OperatorConnection,
    Refused,
    Response,
)
from tpusystem_agent.supervisor.operator_client.retries import REQUEST_ERRORS, Retries
from tpusystem_agent.supervisor.operator_client.worker import LocalWorker

_ANSWER_SECONDS = 10
_LONGEST_PAUSE = 1.5


class Link:
    def __init__(self, pod_uid: str, credentials: Credentials) -> None:
        self._pod_uid = pod_uid
        self._credentials = credentials
        self._leader: str | None = None
        self._connection: OperatorConnection | None = None
        self._retries = Retries("a report", _LONGEST_PAUSE)
        self._delivered = -1
        self._started = time.monotonic()
        self._answered = asyncio.Event()

    async def serve(self, worker: LocalWorker) -> None:
        """Never returns. While the operator is away, the worker carries on with its last order."""
        try:
            while True:
                try:
                    order = await self._exchange(worker)
                except REQUEST_ERRORS as error:
                    self._disconnect()
                    self._leader = None
                    await self._retries.pause_after(error)
                    continue
                if order:
                    await worker.apply_order(order)
        finally:
            self._disconnect()

    async def flush(self, worker: LocalWorker) -> None:
        """Returns once the operator has the worker's latest report."""
        sequence = worker.report.sequence
        while self._delivered < sequence:
            self._answered.clear()
            worker.has_news.set()
            await self._answered.wait()

    async def _exchange(self, worker: LocalWorker) -> Order | None:
        self._connection = self._connection or await OperatorConnection.open(self._credentials, self._leader)
        sequence = worker.report.sequence
        response = await self._poll(self._connection, worker)
        if response.redirect and not self._leader:
            self._leader = response.redirect
            self._disconnect()
            return None
        if response.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
            raise Refused(response)
        self._delivered = sequence
        self._answered.set()
        order = wire.decode(Order, json.loads(response.body)) if response.body else None
        self._retries.reset()
        return order

    def _poll_seconds(self, worker: LocalWorker) -> float:
        """A short poll finds a dead connection sooner. Polls grow during a long wait for the first epoch."""
        waited = 0 if worker.report.epoch else time.monotonic() - self._started
        return min(max(waited, wire.POLL_SECONDS), wire.FIRST_POLL_SECONDS)

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _poll(self, connection: OperatorConnection, worker: LocalWorker) -> Response:
        worker.has_news.clear()
        connection.begin_post(wire.REPORT_PATH.format(pod=self._pod_uid), wire.encode(worker.report))
        answer = asyncio.ensure_future(connection.response())
        news = asyncio.ensure_future(worker.has_news.wait())
        try:
            await asyncio.wait(
                [answer, news], timeout=self._poll_seconds(worker), return_when=asyncio.FIRST_COMPLETED
            )
            connection.end_post()
            return await asyncio.wait_for(answer, _ANSWER_SECONDS)
        except RuntimeError as error:
            # Some event loops say so when a write meets a connection that has just closed.
            raise ConnectionResetError(str(error)) from error
        finally:
            news.cancel()
            if not answer.cancel() and not answer.cancelled():
                answer.exception()
