"""`port-forward`. Each connection uses its own exec, so no right beyond `pods/exec` is needed."""

import socket
import socketserver
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tpusystem import platforms
from tpusystem.client.errors import ClusterError, ClusterWarning, NotFound, PodIsGone
from tpusystem.client.pod_exec.relay import Relay
from tpusystem.client.pod_exec.target import Target, WorkerPod
from tpusystem.model.errors import InvalidSpec
from tpusystem.remote.requests import Action

HOST = "127.0.0.1"
MOST_CONNECTIONS = 32


class _ForwardingServer(socketserver.ThreadingTCPServer):
    # On Windows this would take a port on which another program is listening.
    allow_reuse_address = not platforms.WINDOWS
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS


@contextmanager
def forward(target: Target, worker: WorkerPod, port: int, local_port: int) -> Iterator[int]:
    """Yields the local port. With `local_port` 0, a free one is chosen."""
    if not (0 < port < 65536 and 0 <= local_port < 65536):
        raise InvalidSpec("A port is a number from 1 to 65535.")
    try:
        target.open(worker, Action.TUNNEL, port=port).close()
    except PodIsGone:
        raise
    except NotFound as error:
        warnings.warn(f"{error} Forwarding all the same.", ClusterWarning, stacklevel=3)
    free = threading.Semaphore(MOST_CONNECTIONS)

    def serve(connection: socket.socket, *_: object) -> None:
        if not free.acquire(timeout=10):
            return
        try:
            with suppress(OSError), target.open(worker, Action.TUNNEL, port=port) as channel:
                Relay(channel, connection, lambda data, _: connection.sendall(data)).run()
        except ClusterError as error:
            warnings.warn(str(error), ClusterWarning, stacklevel=1)
        finally:
            free.release()

    try:
        listener = _ForwardingServer((HOST, local_port), serve)  # type: ignore[arg-type]
    except OSError as error:
        advice = f"Choose another, as in {port + 1}:{port}."
        raise InvalidSpec(f"The local port {local_port} cannot be used: {error.strerror}. {advice}") from None
    with listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()
