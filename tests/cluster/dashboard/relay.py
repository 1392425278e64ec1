"""Passes connections on, until a test cuts them."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, host, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.is_cut = self.server_address[1], False
        self._destination, self._connections = (host, port), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, _):
        self._connections.append(request)
        if not self.is_cut:
            with socket.create_connection(self._destination) as peer:
                threading.Thread(target=_copy, args=(peer, request), daemon=True).start()
                _copy(request, peer)

    def cut(self):
        self.is_cut = True
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.cut()
        self.shutdown()
        self.server_close()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)
