"""From Python 3.13 on, a default context refuses a certificate that has no key identifier."""

import asyncio
import ssl
import sys
import urllib.request
from datetime import timedelta

import aiohttp
import pytest
from cryptography import x509

import tpusystem
from tests.versions.tls_server import TLSServer
from tpusystem.client.errors import Unreachable
from tpusystem.model.wire import SERVER_NAME
from tpusystem_agent.supervisor.operator_client import connection as agent
from tpusystem_operator.agents.authority import Authority
from tpusystem_operator.kube.connection import Connection

USER = {"token": "mine"}


def as_the_client(server):
    return tpusystem.connect(kubeconfig=server.kubeconfig(USER)).server.get("/")["authorization"]


def as_the_clients_websocket(server):
    websocket = tpusystem.connect(kubeconfig=server.kubeconfig(USER)).server.websocket("/", {}, "any")
    websocket.close()
    return websocket._connection.response.status_code


def as_the_operator(server):
    async def ask():
        operator = await Connection.from_kubeconfig(str(server.kubeconfig(USER)), None)
        async with operator.client, operator.new_session() as for_kopf:
            own = await operator.client.rest_client.request("GET", server.url)
            await own.read()
            async with for_kopf.get(server.url) as answer:
                return own.status, answer.status

    return asyncio.run(ask())


def as_the_agent(server):
    async def ask():
        (server.folder / "token").write_text("mine")
        opened = await agent.OperatorConnection.open(agent.MountedCredentials(server.folder), server.url)
        opened.get("/")
        answer = await opened.response()
        opened.close()
        return answer.status

    return asyncio.run(ask())


ANSWERS = {
    as_the_client: "Bearer mine",
    as_the_clients_websocket: 101,
    as_the_operator: (200, 200),
    as_the_agent: 200,
}


@pytest.mark.parametrize("ask", ANSWERS)
def test_an_older_clusters_certificates_are_accepted(tmp_path, ask):
    with TLSServer(tmp_path) as server:
        assert ask(server) == ANSWERS[ask]
        if sys.version_info >= (3, 13):
            with pytest.raises(OSError, match="Missing Authority Key Identifier"):
                urllib.request.urlopen(
                    server.url, context=ssl.create_default_context(cafile=tmp_path / "ca.crt")
                )


@pytest.mark.parametrize("ask", ANSWERS)
@pytest.mark.parametrize(
    "flaw", [{"names": [x509.DNSName("other")]}, {"days_left": -1}, {"is_signed_by_its_authority": False}]
)
def test_they_are_still_verified(tmp_path, ask, flaw):
    refusals = Unreachable, aiohttp.ClientError, ssl.SSLError

    with TLSServer(tmp_path, **flaw) as server, pytest.raises(refusals, match="certificate verify failed"):
        ask(server)


def test_an_agent_accepts_the_certificate_that_the_operator_issues_to_itself():
    authority, serving = Authority.create(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_into(serving, timedelta(hours=1))

    async def shake_hands():
        async with await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", ssl=serving) as server:
            _, writer = await asyncio.open_connection(
                *server.sockets[0].getsockname(),
                ssl=agent.trusting(authority.pem),
                server_hostname=SERVER_NAME,
            )
            peer = writer.get_extra_info("peercert")
            writer.transport.abort()
            return peer["subjectAltName"]

    assert asyncio.run(shake_hands()) == (("DNS", SERVER_NAME),)


def test_the_client_trusts_an_unknown_authority_only_when_told_not_to_verify(tmp_path):
    with TLSServer(tmp_path) as server:
        careful = tpusystem.connect(kubeconfig=server.kubeconfig(USER, **{"insecure-skip-tls-verify": False}))
        careless = tpusystem.connect(kubeconfig=server.kubeconfig(USER, **{"insecure-skip-tls-verify": True}))

        with pytest.raises(Unreachable, match="certificate verify failed"):
            careful.server.get("/")
        with pytest.warns(match="Unverified HTTPS request"):
            assert careless.server.get("/")["authorization"] == "Bearer mine"
