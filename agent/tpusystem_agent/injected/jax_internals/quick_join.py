"""Waits until the coordinator listens. A worker that dials earlier sleeps a second in gRPC's back-off."""

import socket
import time
from typing import Any

from tpusystem_agent.injected.jax_internals.patching import Feature
from tpusystem_agent.injected.jax_internals.shared_targets import MAKE_CLIENT

_PATIENCE_SECONDS = 30


def install(feature: Feature) -> None:
    feature.before(MAKE_CLIENT, _await_listener)


def _await_listener(address: str, *_: Any, **__: Any) -> None:
    host, _colon, port = address.rpartition(":")
    pause, deadline = 0.002, time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except ConnectionRefusedError:
            time.sleep(pause)
            pause = min(pause * 1.1, 0.05)
        except (OSError, ValueError):
            return
        else:
            return
