"""Shows the recorder JAX's launches and compiling.

A computation's first call goes through Python. Later ones stay in C++, where `output_tree` sees them.
"""

import contextlib
import hashlib
import itertools
import math
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tpusystem_agent.injected.jax_internals import output_tree
from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.injected.recorder.errors import runtime_error_behind
from tpusystem_agent.injected.recorder.recording import Launchable, Recorder

_ARRAY = "jax._src.array:ArrayImpl"
_COMPILING_EVENTS = ("JAXPR_TRACE_EVENT", "JAXPR_TO_MLIR_MODULE_EVENT", "BACKEND_COMPILE_EVENT")
_SHAPES_SHOWN = 8
_NAME_LIMIT = 100
_FEW_INPUTS = 4
_COLLECTIVE = re.compile(r"all-reduce|all-gather|all-to-all|reduce-scatter|collective-| (send|recv)\(")

_numbers = itertools.count(1)
_launchables: dict[int, Launchable] = {}
"""By the id of the executable."""


def install(feature: Feature) -> None:
    # Were the fast path to go another way, a healthy run would look hung.
    if "MeshExecutableFastpathData" not in find("jax._src.pjit:_get_fastpath_data.__code__.co_names"):
        raise LookupError("its fast path has changed")
    find(_ARRAY)
    _patch_fast_path(feature, "jax._src.interpreters.pxla:MeshExecutableFastpathData")
    # Since JAX 0.8, pmap is built on jit.
    if hasattr(find("jax._src.api"), "_PmapFastpathData"):
        _patch_fast_path(feature, "jax._src.api:_PmapFastpathData")
    feature.wrap("jax._src.interpreters.pxla:ExecuteReplicated.__call__", _recording_slow_launches)
    _listen_to_compiling(feature)
    output_tree.register()


def launchable_of(execution: Any) -> Launchable | None:
    return _launchables.get(id(execution.xla_executable))


def _recording_slow_launches(execute: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        recorder = current.recorder()
        launchable = _before_slow_launch(recorder, self, arguments) if recorder else None
        if not (recorder and launchable):
            return execute(self, *arguments, **options)
        try:
            outputs = execute(self, *arguments, **options)
        except BaseException as error:
            if launchable.number and (words := runtime_error_behind(error)):
                recorder.note_call(words)
            elif launchable.number:
                recorder.note_return(None)
            raise
        _after_slow_launch(recorder, launchable, outputs)
        return outputs

    return call


def _patch_fast_path(feature: Feature, data_class: str) -> None:
    if not {"xla_executable", "out_pytree_def", "out_avals"} <= set(find(f"{data_class}._fields")):
        raise LookupError(f"{data_class} has changed")

    def make_wrapper(construct: Callable[..., Any]) -> Callable[..., Any]:
        def new(*arguments: Any, **fields: Any) -> Any:
            data = construct(*arguments, **fields)
            return (_reporting(current.active, data) if current.active else None) or data

        return new

    feature.wrap(f"{data_class}.__new__", make_wrapper)


@current.guarded
def _reporting(recorder: Recorder, data: Any) -> Any:
    launchable = _launchables.get(id(data.xla_executable)) or Launchable(0, {})
    return data._replace(out_pytree_def=output_tree.reporting(data.out_pytree_def, recorder, launchable))


@current.guarded
def _before_slow_launch(recorder: Recorder, execution: Any, arguments: Sequence[Any]) -> Launchable:
    key = id(execution.xla_executable)
    if key not in _launchables:
        _launchables[key] = (
            _describe(execution, arguments) if _spans_all_hosts(execution) else Launchable(0, {})
        )
        weakref.finalize(execution, _launchables.pop, key, None).atexit = False
    recorder.note_first_call()
    if (launchable := _launchables[key]).number:
        recorder.note_launch(launchable)
        recorder.note_call()
    return launchable


@current.guarded
def _after_slow_launch(recorder: Recorder, launchable: Launchable, outputs: Sequence[Any]) -> None:
    probe = launchable.probe
    held = probe.choose(outputs, _sizes(outputs)) if probe.index is None else probe.of(outputs)
    if launchable.number:
        recorder.note_return(held)
    else:
        recorder.note_local_launch(held)


def _sizes(outputs: Sequence[Any]) -> dict[int, int]:
    """The bytes that each array takes on a device, by its index."""
    array = find(_ARRAY)
    return {
        index: math.prod(output.sharding.shard_shape(output.shape)) * output.dtype.itemsize
        for index, output in enumerate(outputs)
        if isinstance(output, array)
    }


def _spans_all_hosts(execution: Any) -> bool:
    outputs, inputs = execution.out_handler.out_shardings, execution.in_handler.in_shardings
    devices = (one.device_set for one in [*outputs[:1], *inputs[:1]])
    if not any(len({device.process_index for device in some}) == current.hosts() for some in devices):
        return False
    # One host can do a little arithmetic on a replicated value by itself, as process 0 does to log a loss.
    is_small = current.hosts() > 1 and 0 < len(inputs) <= _FEW_INPUTS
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
    """An input may be a scalar of Python's, which JAX gives a type but no shape, or a token with neither."""
    kind, shape = getattr(value, "dtype", type(value).__name__), getattr(value, "shape", None)
    return str(kind) if shape is None else f"{kind}[{','.join(map(str, shape))}]"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def _listen_to_compiling(feature: Feature) -> None:
    """JAX records a scalar as it begins to trace, lower or compile, and a duration when that ends."""
    events = {find(f"jax._src.dispatch:{name}") for name in _COMPILING_EVENTS}

    def on_begin(event: str, *_: Any, **__: Any) -> None:
        if event in events and not current.is_unrecorded() and (recorder := current.recorder()):
            recorder.begin_compiling()

    def on_end(event: str, *_: Any, **__: Any) -> None:
        if event in events and not current.is_unrecorded() and current.active:
            current.active.end_compiling()

    feature.listen("scalar", on_begin)
    feature.listen("event_duration_secs", on_end)
