"""Connects JAX to the recorder. It has no public hook for that, so all we know of its insides is here.

A computation's first call goes through Python. Later ones stay in C++, where `output_tree` sees them.
"""

import contextlib
import functools
import hashlib
import itertools
import math
import os
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tpusystem_agent import notices
from tpusystem_agent.recorder import output_tree, record_file
from tpusystem_agent.recorder.recording import Launchable, Recorder

_SWITCH = "NO_FLIGHT_RECORDER"
_SMALL_BYTES = 1 << 16
_SHAPES_SHOWN = 8
_NAME_LIMIT = 100
_FEW_INPUTS = 4
_COLLECTIVE = re.compile(r"all-reduce|all-gather|all-to-all|reduce-scatter|collective-| (send|recv)\(")
_JOINED_TWICE = (
    "a child process called jax.distributed.initialize(), although its host has joined already. Processes "
    "that multiprocessing or a data loader spawns import the main file again, so call it under "
    '`if __name__ == "__main__":`'
)

_recorder: Recorder | None = None
_problem: str | None = None
_is_settled = False
_numbers = itertools.count(1)
_launchables: dict[int, Launchable | None] = {}
"""By the id of the executable. None for one that leaves some host out."""


class JoinedTwice(RuntimeError):
    pass


def install(jax: Any) -> None:
    global _problem
    try:
        _patch_launches(jax)
        _patch_compiling(jax)
        _patch_coordination(jax)
    except Exception as error:
        _problem = f"it does not know JAX {getattr(jax, '__version__', '?')} ({error})"


def begin_warm_run(coordinator: str) -> None:
    """The process joined its peers while it was still the runtime."""
    if recorder := _current():
        recorder.join(_port(coordinator))


def note_exit(status: int, error: BaseException | None) -> None:
    if isinstance(error, JoinedTwice):
        notices.send(notices.JOINED_TWICE, f"failed because {_JOINED_TWICE}")
    if _recorder:
        _recorder.note_exit(status, error, _runtime_error_behind(error))


def _current() -> Recorder | None:
    """None outside a run, and when it is off."""
    global _recorder, _is_settled
    if _is_settled or "TPUSYSTEM_RUN_NAME" not in os.environ:
        return _recorder
    _is_settled = True
    try:
        _recorder = Recorder(f"{os.environ[notices.FOLDER]}/{record_file.NAME}")
    except (KeyError, OSError, ValueError):
        return None
    if problem := f"{_SWITCH} is set" if os.environ.get(_SWITCH) else _problem:
        _turn_off(problem)
    return _recorder


def _turn_off(problem: str) -> None:
    global _recorder
    if _recorder:
        _recorder.turn_off()
        _recorder = None
        notices.send(notices.RECORDER_OFF, f"turned its flight recorder off, because {problem}")


def _guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX that surprises us costs the record, and never the run."""

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except RecursionError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
            _turn_off(f"of an error in it ({type(error).__name__}: {error})")
            return None

    return guarded


def _patch_launches(jax: Any) -> None:
    pxla = jax._src.interpreters.pxla
    # Were the fast path to go another way, a healthy run would look hung.
    if "MeshExecutableFastpathData" not in jax._src.pjit._get_fastpath_data.__code__.co_names:
        raise AttributeError("its fast path has changed")
    output_tree.register(jax)
    _patch_fast_path(pxla.MeshExecutableFastpathData)
    # Since JAX 0.8, pmap is built on jit.
    if pmap_data := getattr(jax._src.api, "_PmapFastpathData", None):
        _patch_fast_path(pmap_data)
    execute = pxla.ExecuteReplicated.__call__

    def call(self: Any, *arguments: Any) -> Any:
        recorder = _current()
        launchable = _before_slow_launch(recorder, self, arguments) if recorder else None
        if not (recorder and launchable):
            return execute(self, *arguments)
        try:
            outputs = execute(self, *arguments)
        except BaseException as error:
            if words := _runtime_error_behind(error):
                recorder.note_call(words)
            else:
                recorder.note_outputs(launchable, ())
            raise
        _after_slow_launch(recorder, launchable, outputs)
        return outputs

    pxla.ExecuteReplicated.__call__ = call


def _patch_fast_path(data_class: Any) -> None:
    if not {"xla_executable", "out_pytree_def", "out_avals"} <= set(data_class._fields):
        raise AttributeError(f"{data_class.__name__} has changed")
    construct = data_class.__new__

    def new(*arguments: Any, **fields: Any) -> Any:
        data = construct(*arguments, **fields)
        return (_reporting(_recorder, data) if _recorder else None) or data

    data_class.__new__ = staticmethod(new)


@_guarded
def _reporting(recorder: Recorder, data: Any) -> Any:
    launchable, tree = _launchables.get(id(data.xla_executable)), data.out_pytree_def
    if launchable and (launchable.probe or 0) >= tree.num_leaves:
        launchable.probe = None
    return data._replace(out_pytree_def=output_tree.reporting(tree, recorder, launchable))


@_guarded
def _before_slow_launch(recorder: Recorder, execution: Any, arguments: Sequence[Any]) -> Launchable | None:
    key = id(execution.xla_executable)
    if key not in _launchables:
        _launchables[key] = _describe(execution, arguments) if _spans_all_hosts(execution) else None
        weakref.finalize(execution, _launchables.pop, key, None).atexit = False
    recorder.note_first_call()
    if launchable := _launchables[key]:
        recorder.note_launch(launchable)
        recorder.note_call()
    return launchable


@_guarded
def _after_slow_launch(recorder: Recorder, launchable: Launchable, outputs: Sequence[Any]) -> None:
    if launchable.probe is None:
        array = sys.modules["jax"]._src.array.ArrayImpl
        sizes = [
            (math.prod(output.sharding.shard_shape(output.shape)) * output.dtype.itemsize, index)
            for index, output in enumerate(outputs)
            if isinstance(output, array)
        ]
        if sizes:
            size, launchable.probe = min(sizes)
            launchable.probe_is_small = size <= _SMALL_BYTES
    recorder.note_outputs(launchable, outputs)


def _spans_all_hosts(execution: Any) -> bool:
    outputs, inputs = execution.out_handler.out_shardings, execution.in_handler.in_shardings
    devices = (one.device_set for one in [*outputs[:1], *inputs[:1]])
    if not any(len({device.process_index for device in some}) == _hosts() for some in devices):
        return False
    # One host can do a little arithmetic on a replicated value by itself, as process 0 does to log a loss.
    is_small = _hosts() > 1 and 0 < len(inputs) <= _FEW_INPUTS
    if is_small and all(one.is_fully_replicated for one in [*outputs, *inputs]):
        # Not every executable can show its code.
        with contextlib.suppress(RuntimeError):
            return any(_COLLECTIVE.search(one.to_string()) for one in execution.xla_executable.hlo_modules())
    return True


def _describe(execution: Any, arguments: Sequence[Any]) -> Launchable:
    name, shapes = str(execution.name), list(map(_shape, arguments))
    if name.startswith("jit(") and name.endswith(")"):
        name = name[4:-1]
    shown = shapes if len(shapes) <= _SHAPES_SHOWN else ["...", *shapes[-_SHAPES_SHOWN:]]
    description = {
        "name": name[:_NAME_LIMIT],
        "shapes": ", ".join(shown)[-2 * _NAME_LIMIT :],
        "signature": _digest(repr((name, shapes)).encode()),
        "fingerprint": _digest(getattr(execution.xla_executable, "fingerprint", None) or b""),
        "inputs": len(shapes),
    }
    return Launchable(next(_numbers), description)


def _shape(value: Any) -> str:
    if not hasattr(value, "dtype"):
        return type(value).__name__
    return f"{value.dtype}[{','.join(map(str, value.shape))}]"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _patch_compiling(jax: Any) -> None:
    """JAX times its tracing, lowering and compiling with this."""
    timer = jax._src.dispatch.LogElapsedTimeContextManager
    enter, leave = timer.__enter__, timer.__exit__

    def on_enter(self: Any) -> Any:
        if recorder := _current():
            recorder.begin_compiling()
        return enter(self)

    def on_exit(self: Any, *error: Any) -> Any:
        if _recorder:
            _recorder.end_compiling()
        return leave(self, *error)

    timer.__enter__, timer.__exit__ = on_enter, on_exit


def _patch_coordination(jax: Any) -> None:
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
    return f"the barrier {str(barrier_id)[:_NAME_LIMIT]!r}", not members or len(members) == _hosts()


def _key(_client: Any = None, key: Any = "", *_: Any, **__: Any) -> tuple[str, bool]:
    return f"the coordinator's key {str(key)[:_NAME_LIMIT]!r}", False


def _joining(make: Callable[..., Any]) -> Callable[..., Any]:
    def join(address: str, *arguments: Any, **options: Any) -> Any:
        # JAX would take the child for a restarted host, and abort every process without saying why.
        if (recorder := _current()) and not recorder.join(_port(address)):
            raise JoinedTwice(_JOINED_TWICE)
        return make(address, *arguments, **options)

    return join


def _waiting(call: Callable[..., Any], describe: Callable[..., tuple[str, bool]]) -> Callable[..., Any]:
    def wait(*arguments: Any, **options: Any) -> Any:
        if not _recorder:
            return call(*arguments, **options)
        return _recorder.wait(*describe(*arguments, **options), lambda: call(*arguments, **options))

    return wait


def _leaving(shut_down: Callable[..., Any]) -> Callable[..., Any]:
    def leave(client: Any) -> Any:
        if not _recorder:
            return shut_down(client)
        # With `finally: jax.distributed.shutdown()`, a failure waits at this barrier before it is printed.
        if isinstance(error := sys.exc_info()[1], Exception):
            note_exit(1, error)
        elif isinstance(error, SystemExit) and isinstance(error.code, int):
            note_exit(error.code & 0xFF, error)
        with _recorder.leaving():
            return shut_down(client)

    return leave


def _opening(open_backend: Callable[..., Any]) -> Callable[..., Any]:
    def open_(platform: str, *rest: Any) -> Any:
        if not (recorder := _current()):
            return open_backend(platform, *rest)
        backend = recorder.wait("the opening of the chips", True, lambda: open_backend(platform, *rest))
        _after_opening(recorder, platform, backend)
        return backend

    return open_


@_guarded
def _after_opening(recorder: Recorder, platform: str, backend: Any) -> None:
    """A program on one host need not join, and on TPUs neither need one on several."""
    is_main = platform == os.environ.get("JAX_PLATFORMS", "").partition(",")[0]
    if is_main and len({device.process_index for device in backend.devices()}) == _hosts():
        recorder.claim()


def _runtime_error_behind(error: BaseException | None) -> str | None:
    seen = set()
    while error and id(error) not in seen:
        if type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError"):
            return str(error)
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def _hosts() -> int:
    return int(os.environ.get("TPUSYSTEM_WORLD_SIZE", "1"))


def _port(address: str) -> int:
    port = str(address).rpartition(":")[2]
    return int(port) if port.isdecimal() else 0
