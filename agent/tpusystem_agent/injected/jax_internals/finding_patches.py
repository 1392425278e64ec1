"""Shows the findings the inputs and outputs of the launches that the recorder sees."""

import functools
import os
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from tpusystem.model.findings import FindingReason
from tpusystem_agent.injected.findings.checksums import Shards
from tpusystem_agent.injected.findings.functions import Variant, WatchedFunction
from tpusystem_agent.injected.findings.plans import InputPlan
from tpusystem_agent.injected.findings.samples import PendingSample
from tpusystem_agent.injected.findings.watcher import Watcher
from tpusystem_agent.injected.jax_internals import launch_patches, signatures
from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.injected.recorder.recording import Recorder
from tpusystem_agent.ipc.environment import IGNORED_FINDINGS

_EXECUTABLE = "jax._src.interpreters.pxla:MeshExecutable"
_IS_NOT_TRACING = "jax._src.core:trace_state_clean"


@dataclass
class _Executable:
    debug_info: Any
    output_types: Sequence[Any]
    is_new: bool = True
    function: WatchedFunction | None = None
    variant: Variant | None = None


_executables: dict[int, _Executable] = {}
"""By the id of XLA's executable."""


def install(feature: Feature) -> None:
    for path in (_IS_NOT_TRACING, f"{_EXECUTABLE}._all_args_info", "jax._src.array:ArrayImpl._arrays"):
        find(path)
    launches = _Launches(feature, _post_hook_setter())
    feature.after(f"{_EXECUTABLE}.__init__", _note_executable)
    feature.wrap("jax._src.interpreters.pxla:ExecuteReplicated.__call__", launches.watching)


def _note_executable(_: None, executable: Any, *__: Any, **___: Any) -> None:
    if about := executable._all_args_info:
        key = id(executable.xla_executable)
        _executables[key] = _Executable(about.debug_info, executable.out_avals)
        weakref.finalize(executable, _executables.pop, key, None).atexit = False


class _Launches:
    """Nothing that goes wrong here may reach the program: it only turns the findings off."""

    def __init__(self, feature: Feature, hook_once: Callable[[Callable[..., None]], None]) -> None:
        self._feature = feature
        self._hook_once = hook_once
        self._is_not_tracing = find(_IS_NOT_TRACING)
        self._compiling_seconds = 0.0

    @functools.cached_property
    def _watcher(self) -> Watcher | None:
        """It starts with the first launch of a function of the program's, when its variables are set."""
        assert current.active
        ignored = os.environ.get(IGNORED_FINDINGS, "").split(",")
        if all(reason.value in ignored for reason in FindingReason):
            return None
        return Watcher(current.active, ignored, _shards_of, self._feature.give_up)

    def watching(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        def call(execution: Any, *arguments: Any, **options: Any) -> Any:
            recorder, known = current.active, _executables.get(id(execution.xla_executable))
            if not (recorder and recorder.is_recording and known):
                return execute(execution, *arguments, **options)
            launch = recorder.launches
            sample = self._guarded(self._before_slow_launch, recorder, known, execution, arguments)
            outputs = execute(execution, *arguments, **options)
            if known.function:
                self._guarded(self._after_slow_launch, known, launch, sample, outputs)
            return outputs

        return call

    def _before_slow_launch(
        self, recorder: Recorder, known: _Executable, execution: Any, arguments: Sequence[Any]
    ) -> PendingSample | None:
        if known.is_new:
            known.is_new = False
            self._take_up(recorder, known, execution, arguments)
        if known.function and known.variant and known.function.count_call() and self._is_not_tracing():
            return known.function.sample_inputs(recorder.launches, known.variant, arguments)
        return None

    def _take_up(
        self, recorder: Recorder, known: _Executable, execution: Any, arguments: Sequence[Any]
    ) -> None:
        before, self._compiling_seconds = self._compiling_seconds, recorder.compiling_seconds
        if not (signature := signatures.of(known.debug_info)) or not (watcher := self._watcher):
            return
        if watcher.compiles:
            seconds = self._compiling_seconds - before
            watcher.compiles.note(signature, arguments, known.output_types, seconds, time.monotonic())
        launchable = launch_patches.launchable_of(execution)
        if launchable and launchable.number and (function := watcher.function(signature)):
            known.variant = Variant(signature, InputPlan(signature, arguments, known.output_types))
            known.function = function
            launchable.on_outputs = functools.partial(
                self._after_fast_launch, watcher, function, known.variant
            )

    def _after_slow_launch(
        self, known: _Executable, launch: int, sample: PendingSample | None, outputs: Sequence[Any]
    ) -> None:
        assert known.function and known.variant
        known.function.keep(launch, known.variant, outputs)
        if sample:
            known.function.sample_outputs(sample, known.variant, outputs)

    def _after_fast_launch(
        self,
        watcher: Watcher,
        function: WatchedFunction,
        variant: Variant,
        launch: int,
        outputs: Sequence[Any],
    ) -> None:
        """Every step pays for this."""
        if not watcher.is_on:
            return
        try:
            is_due = function.count_call()
            function.keep(launch, variant, outputs)
            if is_due and self._is_not_tracing():
                self._hook_once(functools.partial(self._guarded, _sample, function, variant, launch, outputs))
        except Exception as error:
            watcher.give_up(error)

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        watcher = vars(self).get("_watcher")
        if self._feature.problem or (watcher and not watcher.is_on):
            return None
        try:
            return step(*arguments)
        except RecursionError:
            return None
        except Exception as error:
            (watcher or self._feature).give_up(error)
            return None


def _sample(
    function: WatchedFunction, variant: Variant, launch: int, outputs: Sequence[Any], call: Any
) -> None:
    function.sample_outputs(function.sample_inputs(launch, variant, jax.tree.leaves(call)), variant, outputs)


def _shards_of(array: Any) -> Shards:
    """`addressable_shards` would leave a reference cycle on the array, which then outlives its last use."""
    if array.is_deleted():
        raise RuntimeError("The array has been donated.")
    return {shard.device: shard for shard in array._arrays}


def _post_hook_setter() -> Callable[[Callable[..., None]], None]:
    """Only JAX's post hook gets the arguments of a launch that stays in C++.

    Ours is set while such a launch builds its outputs, for that one call, and then calls the program's own.
    """
    api = find("jax._src.api")
    state = getattr(api, "_post_hook_state", None)
    if state is None:
        find("jax._src.api:jax_jit.thread_local_state")

    def swap(hook: Any) -> Any:
        if state is not None:
            return state.swap_local(hook)
        local = api.jax_jit.thread_local_state()
        old, local.post_hook = local.post_hook, hook
        return old

    def hook_once(callback: Callable[..., None]) -> None:
        def hook(function: Any, arguments: Any, options: Any, result: Any) -> None:
            swap(before)
            callback((arguments, options))
            if theirs := state.value if state is not None else before or api.jax_jit.global_state().post_hook:
                theirs(function, arguments, options, result)

        before = swap(hook)

    return hook_once
