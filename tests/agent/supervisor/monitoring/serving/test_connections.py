"""Real sockets, as the kernel describes them."""

import socket

import pytest

from tests.cluster.tenant import until
from tpusystem_agent.supervisor.monitoring.serving.connections import (
    connections_to,
    listens_on_localhost,
)

ADDRESS = "127.3.2.1"


@pytest.fixture
def server():
    with socket.create_server((ADDRESS, 0)) as listener:
        yield listener


def open_requests(server, grace=0):
    return sum(one.unanswered_for(grace) is not None for one in connections_to(*server.getsockname()))


def let_the_clock_tick(server):
    until(
        lambda: all(
            min(filter(lambda age: age is not None, vars(one).values())) >= 0.02
            for one in connections_to(*server.getsockname())
        )
    )


def test_a_request_is_open_from_its_first_byte_until_its_answer_or_for_good(server):
    client = socket.create_connection(server.getsockname())
    assert (len(connections_to(*server.getsockname())), open_requests(server)) == (1, 0)
    client.sendall(b"question")
    assert open_requests(server) == 1

    with server.accept()[0] as accepted:
        accepted.recv(100)
        accepted.sendall(b"answer")
        assert (client.recv(100), open_requests(server)) == (b"answer", 0)
        let_the_clock_tick(server)
        client.sendall(b"again")
        assert (open_requests(server), open_requests(server, grace=3600)) == (1, 0)
        client.close()
        assert open_requests(server) == 1
        assert not connections_to("127.3.2.2", server.getsockname()[1])


def test_a_server_on_localhost_is_told_from_one_on_the_pods_address(server):
    with socket.create_server(("127.0.0.1", 0)) as hidden:
        assert listens_on_localhost(hidden.getsockname()[1])
    assert not listens_on_localhost(server.getsockname()[1])
