"""Shows the recorder how the program joins its peers, waits for them, and leaves them."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from tpusystem_agent.injected.recorder import current
from tpusystem_agent.injected.recorder.exits import JoinedTwice, note_exit
from tpusystem_agent.injected.recorder.recording import Recorder

_NAME_LIMIT = 100


def begin_warm_run(coordinator: str) -> None:
    """The process joined its peers while it was still the runtime."""
    if recorder := current.recorder():
        recorder.join(_port(coordinator))


def patch_coordination(jax: Any) -> None:
    native, bridge = jax._src.distributed._jax, jax._src.xla_bridge
    client = native.DistributedRuntimeClient
    for name in ("get_distributed_runtime_service", "get_distributed_runtime_client"):
        setattr(native, name, _joining(getattr(native, name)))
    client.connect = _waiting(client.connect, lambda *_, **__: ("jax.distributed.initialize()", True))
    client.wait_at_barrier = _waiting(client.wait_at_barrier, _barrier)
    for name in ("blocking_key_value_get", "blocking_key_value_get_bytes"):
        setattr(client, name, _waiting(getattr(client, name), _key))
    client.shutdown = _leaving(client.shutdown)
    bridge._init_backend = _opening(bridge._init_backend)


def _barrier(_client: Any = None, barrier_id: Any = "", *rest: Any, **options: Any) -> tuple[str, bool]:
    members = options.get("process_ids", rest[1] if len(rest) > 1 else None)
    return f"the barrier {str(barrier_id)[:_NAME_LIMIT]!r}", not members or len(members) == current.hosts()


def _key(_client: Any = None, key: Any = "", *_: Any, **__: Any) -> tuple[str, bool]:
    return f"the coordinator's key {str(key)[:_NAME_LIMIT]!r}", False


def _joining(make: Callable[..., Any]) -> Callable[..., Any]:
    def join(address: str, *arguments: Any, **options: Any) -> Any:
        # JAX would take the child for a restarted host, and abort every process without saying why.
        if (recorder := current.recorder()) and not recorder.join(_port(address)):
            raise JoinedTwice
        return make(address, *arguments, **options)

    return join


def _waiting(call: Callable[..., Any], describe: Callable[..., tuple[str, bool]]) -> Callable[..., Any]:
    @functools.wraps(call)
    def wait(*arguments: Any, **options: Any) -> Any:
        if not current.active:
            return call(*arguments, **options)
        return current.active.wait(*describe(*arguments, **options), lambda: call(*arguments, **options))

    return wait


def _leaving(shut_down: Callable[..., Any]) -> Callable[..., Any]:
    def leave(client: Any) -> Any:
        if not current.active:
            return shut_down(client)
        # With `finally: jax.distributed.shutdown()`, a failure waits at this barrier before it is printed.
        if isinstance(error := sys.exc_info()[1], Exception):
            note_exit(1, error)
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            note_exit(error.code & 0xFF, error)
        with current.active.leaving():
            return shut_down(client)

    return leave


def _opening(open_backend: Callable[..., Any]) -> Callable[..., Any]:
    def open_(platform: str, *rest: Any) -> Any:
        if not (recorder := current.recorder()):
            return open_backend(platform, *rest)
        backend = recorder.wait("the opening of the chips", True, lambda: open_backend(platform, *rest))
        _after_opening(recorder, platform, backend)
        return backend

    return open_


@current.guarded
def _after_opening(recorder: Recorder, platform: str, backend: Any) -> None:
    """A program on one host need not join, and on TPUs neither need one on several."""
    is_main = platform == os.environ.get("JAX_PLATFORMS", "").partition(",")[0]
    if is_main and len({device.process_index for device in backend.devices()}) == current.hosts():
        recorder.claim()


def _port(address: str) -> int:
    port = str(address).rpartition(":")[2]
    return int(port) if port.isdecimal() else 0
