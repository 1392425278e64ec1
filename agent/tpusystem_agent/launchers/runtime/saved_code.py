"""Keeps the checks' compiled code, so that later runtimes neither trace nor compile them.

JAX's own cache would not do: it saves only the compiling, and only process 0 writes to it.
"""

import contextlib
import hashlib
import os
import pickle
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jaxlib import xla_client

from tpusystem_agent.launchers.runtime import checks


class SavedCode:
    """It is only a short cut, so any trouble with it just means compiling."""

    def __init__(self, on_pod: str, shared: str | None, read_shared: bool) -> None:
        self._on_pod = Path(on_pod, _identity())
        self._shared: Path | None = None
        if shared:
            # Other hardware may use that folder too. This covers a slice's wiring and a CPU's features.
            with _telling_why_not("kept in compilationCache"):
                hardware = xla_client.get_topology_for_devices(jax.devices()).fingerprint()
                self._shared = Path(shared, f"{self._on_pod.name}-{hardware:x}")
        self._code = _read(self._on_pod)
        self._is_on_pod = bool(self._code)
        self._has_tried = False
        if not self._code and self._shared and read_shared:
            self._code = _read(self._shared)

    def load(self, check: str, devices: Sequence[Any]) -> jax.stages.Compiled | None:
        try:
            return serialize_executable.deserialize_and_load(*self._code[check], execution_devices=devices)  # type: ignore[misc,no-any-return]
        except Exception:
            self._code.pop(check, None)
            return None

    def keep(self, proven: Mapping[str, jax.stages.Compiled]) -> None:
        """Call it only with code that has given the right answers."""
        new = proven.keys() - self._code.keys()
        # Every round has the same checks, and what JAX could not serialize once it never can.
        if self._has_tried or (self._is_on_pod and not new):
            return
        self._has_tried = True
        with _telling_why_not("kept"):
            self._code |= {check: serialize_executable.serialize(proven[check]) for check in new}
            data = pickle.dumps(self._code)
            _write(self._on_pod, data)
            if new and self._shared:
                # A bucket that is mounted as a folder can take seconds.
                threading.Thread(target=_write, args=(self._shared, data), daemon=True).start()


@contextlib.contextmanager
def _telling_why_not(what: str) -> Iterator[None]:
    """Prints the error to the worker's log, since it concerns the system's start and no run."""
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        print(f"The checks' compiled code is not {what} with JAX {jax.__version__}: {cause}", flush=True)


def _identity() -> str:
    local = jax.local_devices()
    facts = (
        Path(checks.__file__).read_bytes(),
        jax.__version__,
        local[0].client.platform_version,
        os.environ.get("XLA_FLAGS"),
        os.environ.get("LIBTPU_INIT_ARGS"),
        [(device.id, device.process_index) for device in [*local, *jax.devices()]],
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(pickle.loads(path.read_bytes()))
    except Exception:
        return {}


def _write(path: Path, data: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Hosts of two systems may write the same file at once.
        unfinished = path.with_suffix(f".{os.urandom(8).hex()}")
        unfinished.write_bytes(data)
        unfinished.rename(path)
