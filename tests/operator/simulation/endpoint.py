"""The real endpoint on loopback, in front of the operator in memory."""

import asyncio
import contextlib

import pytest
from aiohttp.test_utils import TestClient, TestServer

from tpusystem_operator.agents.endpoint import Endpoint
from tpusystem_operator.agents.tokens import Tokens


@contextlib.asynccontextmanager
async def calling(world):
    operator, caught_up = world.operator, asyncio.Event()
    operator.lease.has_led = True
    caught_up.set()
    endpoint = Endpoint(world.api, operator.cache, operator.sessions, operator.lease, caught_up)
    server = TestServer(endpoint.application(), host="127.0.0.1")
    with pytest.MonkeyPatch.context() as patch:
        # Who may speak is the API server's business, and is tested against the real one.
        patch.setattr(Tokens, "is_known", lambda *_: True)
        async with TestClient(server, headers={"Authorization": "Bearer a.b.c"}) as client:
            yield client
