"""How agents and the operator find each other, and how their dataclasses travel as JSON.

The agent cannot use a library for this: it has only what users' images have.
"""

import base64
import json
import zlib
from collections.abc import Iterable
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

AUDIENCE = "tpusystem.dev/agent"
SERVER_NAME = "operator.tpusystem.dev"
"""The name in the endpoint's certificate, whichever address it is reached at."""
TLS_CURVE = "prime256v1"
"""Both ends ask for this curve. OpenSSL may otherwise pick one whose handshake costs six times as much."""

REPORT_PATH = "/v1/pods/{pod}/report"
CHUNK_PATH = "/v1/pods/{pod}/pieces/{digest}"
POLL_SECONDS = 15
FIRST_POLL_SECONDS = 120
"""The longest poll before an agent's first epoch. A large system's agents wait minutes for their peers."""
REPORT_BYTES = 192 * 1024

HOME = "/var/run/tpusystem"
AGENT_ZIP = f"{HOME}/agent/agent.zip"
CREDENTIALS = f"{HOME}/credentials"
SECRETS = f"{HOME}/secrets"
WORK = f"{HOME}/work"
LOCAL_CHECKPOINTS = f"{HOME}/checkpoints"
LIBRARY = f"{WORK}/lib"
"""Where the agent's zip is unpacked."""
UPDATE = "update"
"""In the work folder of an agent that has updated itself: a link to a folder with the new zip and `lib`."""

POD_UID = "TPUSYSTEM_POD_UID"
SYSTEM_UID = "TPUSYSTEM_SYSTEM_UID"
CPU_DEVICES = "TPUSYSTEM_CPU_DEVICES"
"""Set with `platform: cpu`: how many CPU devices stand in for this host's."""
DISK_BYTES = "TPUSYSTEM_DISK_BYTES"
"""The worker's limit of ephemeral storage, or else all that its node has."""
MEMORY_BYTES = "TPUSYSTEM_MEMORY_BYTES"
"""The same for its memory."""
IN_MEMORY = "TPUSYSTEM_IN_MEMORY"
"""A JSON list of the worker's mounts of an `emptyDir` in memory, which look like the node's own tmpfs."""

SECRETS_VERSION = "tpusystem.version"
"""The key that counts the changes to a system's Secret. No variable can have this name."""

COORDINATOR_PORT = 8482
COORDINATOR_PORTS = 16

T = TypeVar("T")

_field_types = cache(get_type_hints)


def pack_hosts(addresses: Iterable[str]) -> str:
    """Compresses the list, because each worker's connection keeps a buffer as large as its largest order."""
    return base64.b64encode(zlib.compress(",".join(addresses).encode())).decode()


def unpack_hosts(packed: str) -> str:
    """The addresses with commas between them."""
    return zlib.decompress(base64.b64decode(packed)).decode()


def encode(message: Any) -> bytes:
    return json.dumps(message, default=vars, separators=(",", ":")).encode()


def decode(kind: type[T], data: Any) -> T:
    """Builds a dataclass from parsed JSON, passing over fields that a newer sender has added."""
    result: T = _convert(kind, data)
    return result


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    if get_origin(kind) is UnionType:
        return _convert(get_args(kind)[0], value)
    if get_origin(kind) is tuple:
        return tuple(_convert(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        types = _field_types(kind)
        return kind(**{name: _convert(types[name], item) for name, item in value.items() if name in types})
    if get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Enum):
        return kind(value)
    return value
