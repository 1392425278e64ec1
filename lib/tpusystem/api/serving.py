"""A run that answers requests, and its Service."""

import re

from pydantic import Field

from tpusystem.api.common import Model
from tpusystem.model import wire
from tpusystem.model.errors import InvalidSpec, quoted

LIBTPU_PORT = 8471
MEGASCALE_PORT = 8081
COORDINATOR_PORTS = range(wire.COORDINATOR_PORT, wire.COORDINATOR_PORT + wire.COORDINATOR_PORTS)

_SERVICE_NAME = re.compile("[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


class ServeSpec(Model):
    port: int = Field(ge=1, le=65535)
    """The TCP port on which JAX process 0 listens, and the Service's port."""
    readiness_path: str | None = Field(default=None, max_length=1024, pattern="^/[!-~]*$")
    """The program is ready when an HTTP GET of this path succeeds. By default it is ready when it accepts a
    connection."""


class Serving(Model):
    address: str
    """The Service's name and port, for pods in the same namespace."""
    ready: bool = False
    """True while the program is ready, and the Service leads to it."""


def check_port(port: int) -> None:
    if port in (LIBTPU_PORT, MEGASCALE_PORT) or port in COORDINATOR_PORTS:
        raise InvalidSpec(
            f"Port {port} cannot be served, because JAX or libtpu listens on it. Choose another."
        )


def check_service_name(name: str) -> None:
    if not _SERVICE_NAME.fullmatch(name):
        raise InvalidSpec(
            f"A run that serves gives its name to a Service, and {quoted(name)} cannot be one. Use up to 63 "
            "lower-case letters, digits and `-`, starting with a letter."
        )
