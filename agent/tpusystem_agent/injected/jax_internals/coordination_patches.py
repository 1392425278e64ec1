"""Shows the recorder how the program joins its peers, waits for them, and leaves them."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from tpusystem_agent.injected.exits import shutdown
from tpusystem_agent.injected.jax_internals.patching import Feature
from tpusystem_agent.injected.jax_internals.shared_targets import MAKE_CLIENT, MAKE_SERVICE, OPEN_BACKEND
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.injected.recorder.errors import JoinedTwice
from tpusystem_agent.injected.recorder.recording import Recorder

_CLIENT = "jax._src.distributed:_jax.DistributedRuntimeClient"
_NAME_LIMIT = 100


def begin_warm_run(coordinator: str) -> None:
    """The process joined its peers while it was still the runtime."""
    if recorder := current.recorder():
        recorder.join(_port(coordinator))


def install(feature: Feature) -> None:
    feature.wrap(MAKE_SERVICE, _joining)
    feature.wrap(MAKE_CLIENT, _joining)
    waits = {
        "connect": lambda *_, **__: ("jax.distributed.initialize()", True),
        "wait_at_barrier": _barrier,
        "blocking_key_value_get": _key,
        "blocking_key_value_get_bytes": _key,
    }
    for name, describe in waits.items():
        feature.wrap(f"{_CLIENT}.{name}", partial(_waiting, current.guarded(describe)))
    feature.wrap(f"{_CLIENT}.shutdown", _leaving)
    feature.wrap(OPEN_BACKEND, _opening)


def _barrier(_client: Any = None, barrier_id: Any = "", *rest: Any, **options: Any) -> tuple[str, bool]:
    members = options.get("process_ids", rest[1] if len(rest) > 1 else None)
    return f"the barrier {str(barrier_id)[:_NAME_LIMIT]!r}", not members or len(members) == current.hosts()


def _key(_client: Any = None, key: Any = "", *_: Any, **__: Any) -> tuple[str, bool]:
    return f"the coordinator's key {str(key)[:_NAME_LIMIT]!r}", False


def _joining(make: Callable[..., Any]) -> Callable[..., Any]:
    def join(*arguments: Any, **options: Any) -> Any:
        # JAX would take the child for a restarted host, and abort every process without saying why.
        if _is_a_second_join(*arguments, **options):
            raise JoinedTwice
        return make(*arguments, **options)

    return join


@current.guarded
def _is_a_second_join(address: str, *_: Any, **__: Any) -> bool:
    recorder = current.recorder()
    return recorder is not None and not recorder.join(_port(address))


def _waiting(describe: Callable[..., tuple[str, bool]], call: Callable[..., Any]) -> Callable[..., Any]:
    """`describe` says what the call waits for, and whether that is a barrier of all hosts."""

    def wait(*arguments: Any, **options: Any) -> Any:
        if (recorder := current.active) and (description := describe(*arguments, **options)):
            return recorder.wait(*description, lambda: call(*arguments, **options))
        return call(*arguments, **options)

    return wait


def _leaving(shut_down: Callable[..., Any]) -> Callable[..., Any]:
    def leave(*arguments: Any, **options: Any) -> Any:
        if not (recorder := current.active):
            return shut_down(*arguments, **options)
        # With `finally: jax.distributed.shutdown()`, a failure waits at this barrier before it is printed.
        if isinstance(error := sys.exc_info()[1], Exception):
            current.note_exit(1, error)
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            current.note_exit(error.code & 0xFF, error)
        with recorder.leaving():
            return shut_down(*arguments, **options)

    return leave


def _opening(open_backend: Callable[..., Any]) -> Callable[..., Any]:
    def open_(*arguments: Any, **options: Any) -> Any:
        if not (recorder := current.recorder()):
            return open_backend(*arguments, **options)
        backend = recorder.wait("the opening of the chips", True, lambda: open_backend(*arguments, **options))
        _after_opening(recorder, backend, *arguments, **options)
        return backend

    return open_


@current.guarded
def _after_opening(recorder: Recorder, backend: Any, platform: str, *_: Any, **__: Any) -> None:
    """A program on one host need not join, and on TPUs neither need one on several."""
    is_main = platform == os.environ.get("JAX_PLATFORMS", "").partition(",")[0]
    has_all_hosts = is_main and len({one.process_index for one in backend.devices()}) == current.hosts()
    if has_all_hosts and recorder.claim():
        shutdown.watch_system_exit()


def _port(address: str) -> int:
    port = str(address).rpartition(":")[2]
    return int(port) if port.isdecimal() else 0
