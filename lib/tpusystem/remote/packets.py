"""What a session's client, its hub on process 0 and its hosts say to each other.

Pods outlive upgrades of clients, so topics and fields are only ever added.
"""

import json
import struct
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

LARGEST_REQUEST = 64 << 20
"""The limit for a cell, or for a function with its arguments."""
LARGEST_RESULT = 1 << 30
CLOUDPICKLE = "_tpusystem_cloudpickle"
"""The name under which hosts import the client's copy, beside any that the image has."""
ALLOW_PICKLE = (
    "If you trust all who can run on this system with your own machine, open the session with "
    "allow_pickle=True, or write %%tpu --allow-pickle."
)

_LENGTH = struct.Struct("!I")


class Topic(str, Enum):
    # From the client.
    REQUEST = "request"
    READ = "read"
    INTERRUPT = "interrupt"
    END = "end"
    # From the hub to the hosts.
    ASK = "ask"
    HOLD = "hold"
    STOP_AT = "stop-at"
    SIGNAL = "signal"
    # From the hosts.
    POSITION = "position"
    OUTPUT = "output"
    DISPLAY = "display"
    BYTES = "bytes"
    DONE = "done"
    # From the hub to the client.
    RAISED = "raised"


class Work(str, Enum):
    """What a request asks for."""

    EXECUTE = "execute"
    CELL = "cell"
    """Executes the code, and shows the value of its last expression."""
    EVALUATE = "evaluate"
    CALL = "call"
    SYNC = "sync"
    COMPLETE = "complete"
    INSPECT = "inspect"


@dataclass(frozen=True)
class Packet:
    topic: str
    fields: dict[str, Any] = field(default_factory=dict)
    payload: bytes = b""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def encode(self) -> bytes:
        head = json.dumps([self.topic, self.fields]).encode()
        return b"".join([_LENGTH.pack(len(head)), head, self.payload])

    @classmethod
    def decode(cls, data: bytes) -> "Packet":
        end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
        topic, fields = json.loads(data[_LENGTH.size : end])
        return cls(topic, fields, data[end:])
