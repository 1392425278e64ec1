"""How agents and the operator find each other, and how their dataclasses travel as JSON.

The agent cannot use a library for this: it has only what users' images have.
"""

import json
from dataclasses import asdict, is_dataclass
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

AUDIENCE = "tpusystem.dev/agent"
SERVER_NAME = "operator.tpusystem.dev"
"""The name in the endpoint's certificate, whichever address it is reached at."""

REPORT_PATH = "/v1/pods/{pod}/report"
PIECE_PATH = "/v1/pods/{pod}/pieces/{digest}"
POLL_SECONDS = 15
REPORT_BYTES = 128 * 1024

HOME = "/var/run/tpusystem"
AGENT_ZIP = f"{HOME}/agent/agent.zip"
CREDENTIALS = f"{HOME}/credentials"
WORK = f"{HOME}/work"

POD_UID = "TPUSYSTEM_POD_UID"
SYSTEM_UID = "TPUSYSTEM_SYSTEM_UID"
CPU_DEVICES = "TPUSYSTEM_CPU_DEVICES"
"""Set with `platform: cpu`: how many CPU devices stand in for this host's."""

COORDINATOR_PORT = 8482
COORDINATOR_PORTS = 16

T = TypeVar("T")

_field_types = cache(get_type_hints)


def encode(message: Any) -> bytes:
    return json.dumps(asdict(message), separators=(",", ":")).encode()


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
