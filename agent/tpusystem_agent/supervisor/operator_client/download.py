"""Fetches runs' code and new agents from the leading operator, over connections that it uses again."""

import asyncio
import contextlib
from http import HTTPStatus

from tpusystem.model import archive, wire
from tpusystem_agent.supervisor.operator_client.connection import (
    Credentials,
    OperatorConnection,
    Refused,
    Response,
)
from tpusystem_agent.supervisor.operator_client.retries import REQUEST_ERRORS, Retries

_ANSWER_SECONDS = 60
_LONGEST_PAUSE = 0.5
# Each open connection costs the operator memory, and thousands of hosts may have downloaded at once.
_IDLE_SECONDS = 1


class Downloader:
    def __init__(self, pod_uid: str, credentials: Credentials) -> None:
        self._pod_uid = pod_uid
        self._credentials = credentials
        self._leader: str | None = None
        self._retries = Retries("a request for the run's code", _LONGEST_PAUSE)
        self._idle: dict[OperatorConnection, asyncio.TimerHandle] = {}

    async def fetch(self, digest: str) -> bytes:
        """Keeps trying while the operator is away or busy. Raises `LookupError` for a missing chunk."""
        while True:
            try:
                response = await self._get(wire.CHUNK_PATH.format(pod=self._pod_uid, digest=digest))
                if response.status == HTTPStatus.OK and archive.digest_of(response.body) == digest:
                    self._retries.reset()
                    return response.body
                if response.status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
                    raise LookupError(f"chunk {digest[:12]} of the archive is missing; upload the code again")
                raise Refused(response)
            except REQUEST_ERRORS as error:
                # Only the leader counts requests. After any other error, another replica may lead.
                if not (isinstance(error, Refused) and error.status == HTTPStatus.TOO_MANY_REQUESTS):
                    self._leader = None
                await self._retries.pause_after(error)

    async def _get(self, path: str) -> Response:
        response = await self._ask(self._leader, path)
        if leader := response.redirect:
            self._leader = leader
            return await self._ask(leader, path)
        return response

    async def _ask(self, url: str | None, path: str) -> Response:
        if idle := next((each for each in self._idle if each.url == url), None):
            self._idle.pop(idle).cancel()
            # The operator may have closed it meanwhile.
            with contextlib.suppress(ConnectionError, EOFError):
                return await self._exchange(idle, path)
        return await self._exchange(await OperatorConnection.open(self._credentials, url), path)

    async def _exchange(self, connection: OperatorConnection, path: str) -> Response:
        try:
            connection.get(path)
            response = await asyncio.wait_for(connection.response(), _ANSWER_SECONDS)
        except BaseException:
            connection.close()
            raise
        if response.status in (HTTPStatus.OK, HTTPStatus.TOO_MANY_REQUESTS):
            self._idle[connection] = asyncio.get_running_loop().call_later(
                _IDLE_SECONDS, self._close, connection
            )
        else:
            connection.close()
        return response

    def _close(self, connection: OperatorConnection) -> None:
        del self._idle[connection]
        connection.close()
