"""A sandbox's share of loopback: one 127.N.0.0/16, so that several run at once with the same ports."""

import random
import socket
from collections import deque
from dataclasses import dataclass
from ipaddress import IPv4Network

from tpusystem_sandbox.errors import SandboxError

# The ports are below the ephemeral range, so that no connection takes one while its server restarts.
API_PORT = 26443
ETCD_PORT = 22379
ETCD_PEER_PORT = 22380
KUBELET_PORT = 20250
CONTROL_PORT = 20251


@dataclass(frozen=True)
class Network:
    number: int

    @property
    def host(self) -> str:
        """Where the control plane and the kubelet listen."""
        return f"127.{self.number}.0.1"

    @property
    def api_url(self) -> str:
        return f"https://{self.host}:{API_PORT}"

    @property
    def services(self) -> IPv4Network:
        return IPv4Network(f"127.{self.number}.16.0/20")

    @property
    def nodes(self) -> IPv4Network:
        return IPv4Network(f"127.{self.number}.64.0/18")

    @property
    def pods(self) -> IPv4Network:
        return IPv4Network(f"127.{self.number}.128.0/17")


def claim_network() -> tuple[Network, socket.socket]:
    """Picks a free range. It stays reserved while the returned socket listens on its kubelet port."""
    numbers = range(16, 250)
    for network in map(Network, random.SystemRandom().sample(numbers, len(numbers))):
        try:
            # A sandbox whose kubelet crashed still has its control plane there.
            for port in (API_PORT, ETCD_PORT, ETCD_PEER_PORT, CONTROL_PORT):
                socket.create_server((network.host, port)).close()
            return network, socket.create_server((network.host, KUBELET_PORT))
        except OSError:
            continue
    raise SandboxError(
        f"No loopback range is free: another program holds port {API_PORT}, {ETCD_PORT}, "
        f"{ETCD_PEER_PORT}, {KUBELET_PORT} or {CONTROL_PORT} on every address."
    )


class Addresses:
    """Hands out a range's addresses. A returned one is reused last, so a new pod gets no dead pod's."""

    def __init__(self, block: IPv4Network) -> None:
        self._free = deque(map(str, block.hosts()))

    def __len__(self) -> int:
        return len(self._free)

    def take(self) -> str:
        return self._free.popleft()

    def give_back(self, address: str) -> None:
        self._free.append(address)
