import logging
import os
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from cryptography import x509
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

import tpusystem
from tests.versions.tls_server import TLSServer
from tpusystem.client.errors import Forbidden, Unreachable
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.remote.frames import FrameKind, frame

NAME = "api.invalid"


class Cluster:
    """Echoes messages, to a client with a certificate. Its own certificate is only for `NAME`."""

    def __init__(self, folder):
        self.folder, self.requests, self.may_read = folder, [], threading.Event()
        self.may_read.set()
        with TLSServer(folder, names=[x509.DNSName(NAME)]) as self._files:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(folder / "server.crt", folder / "server.key")
        tls.load_verify_locations(folder / "ca.crt")
        tls.verify_mode = ssl.CERT_REQUIRED
        self.server = serve(self._echo, "127.0.0.1", 0, ssl=tls, process_request=self._admit, max_queue=1)
        self.address = f"127.0.0.1:{self.server.socket.getsockname()[1]}"

    def open(self, path="/", **more):
        user = {"token": "my-token", "client-certificate": "server.crt", "client-key": "server.key"}
        cluster = {"certificate-authority": "ca.crt", "tls-server-name": NAME}
        kubeconfig = self._files.kubeconfig(user, server=f"https://{self.address}", **cluster | more)
        return tpusystem.connect(kubeconfig=kubeconfig).server.websocket(path, {}, "any")

    def _admit(self, connection, request):
        self.requests.append(request)
        return connection.respond(403, '{"message": "no exec"}') if "forbidden" in request.path else None

    def _echo(self, connection):
        self.may_read.wait()
        with suppress(ConnectionClosed):
            for message in connection:
                connection.send(message)


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with (cluster := Cluster(tmp_path)).server:
        threading.Thread(target=cluster.server.serve_forever, daemon=True).start()
        yield cluster
        cluster.may_read.set()


@pytest.fixture
def proxy():
    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            server.targets.append(target := self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", target.partition(":")[2])) as peer:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=copy, args=(peer, self.connection), daemon=True).start()
                copy(self.connection, peer)
                peer.shutdown(socket.SHUT_RDWR)

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.targets = True, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def assert_echoes(websocket):
    websocket.send(b"hello")
    assert websocket.receive() == [b"hello"]
    websocket.close()


def test_it_uses_the_kubeconfigs_credentials_and_server_name_and_logs_no_token(cluster, caplog):
    with caplog.at_level(logging.DEBUG):
        assert_echoes(cluster.open())

    assert cluster.requests[0].headers["Authorization"] == "Bearer my-token"
    assert not [one for one in caplog.records if "my-token" in one.getMessage() and "server" not in one.name]
    with pytest.raises(Unreachable, match="certificate verify failed"):
        cluster.open(**{"tls-server-name": "other.invalid"})


def test_it_takes_the_proxy_that_other_requests_take(cluster, proxy, monkeypatch):
    assert_echoes(cluster.open(**{"proxy-url": proxy.url}))
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert_echoes(cluster.open())
    assert proxy.targets == [cluster.address] * 2

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert_echoes(cluster.open())
    assert len(proxy.targets) == 2


def test_a_refusal_has_the_servers_reason(cluster):
    with pytest.raises(Forbidden, match="no exec"):
        cluster.open("/forbidden")


def test_it_reads_while_a_write_waits(cluster):
    websocket, sent, received = cluster.open(), [os.urandom(1 << 18) for _ in range(200)], []

    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: list(map(websocket.send, sent)))
        while len(received) < len(sent):
            received += websocket.receive()
    websocket.close()

    assert received == sent


def test_closing_it_ends_a_read_and_a_write_that_wait(cluster):
    cluster.may_read.clear()
    websocket, has_sent = cluster.open(), threading.Event()

    def send_for_ever():
        while True:
            websocket.send(bytes(1 << 19))
            has_sent.set()

    with ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(websocket.receive), threads.submit(send_for_ever)
        has_sent.wait()
        websocket.close()

    assert [type(one.exception()) for one in waiting] == [EOFError, EOFError]


def test_a_long_frame_goes_whole_to_standard_input_in_several_messages(cluster):
    websocket, data, echoed = cluster.open(), os.urandom(100_000), []

    with Channel(websocket, "Worker 0") as channel:
        channel.send(FrameKind.DATA, data)
        while sum(len(message) - 1 for message in echoed) < len(frame(FrameKind.DATA, data)):
            echoed += websocket.receive()

    assert len(echoed) > 1 and {message[0] for message in echoed} == {0}
    assert b"".join(message[1:] for message in echoed) == frame(FrameKind.DATA, data)
