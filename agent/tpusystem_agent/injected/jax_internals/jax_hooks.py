"""Adjusts JAX as a process of the epoch imports it, to save time, and for the recorder and the profiler."""

import contextlib
import functools
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any

from tpusystem_agent.injected.imports import import_time
from tpusystem_agent.ipc.markers import IGNORES_SIGTERM, NO_HANDLER
from tpusystem_agent.ipc.notices import FOLDER

_LISTENER_SECONDS = 30
# Python 3.12 counts some hundreds of its own. A program that calls gc.freeze() adds many thousands.
_FROZEN_BY_PYTHON = 2000

_markers = {IGNORES_SIGTERM, NO_HANDLER}
"""Those that hold for this process, once it joins."""


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    set_handler = signal.signal

    def watched(signalnum: Any, handler: Any) -> Any:
        if signalnum == signal.SIGTERM:
            _unmark(IGNORES_SIGTERM)
            _unmark(NO_HANDLER)
        return set_handler(signalnum, handler)

    signal.signal = watched


def _path_of(marker: str) -> str:
    return f"{os.environ.get(FOLDER)}/{os.getpid()}{marker}"


def _unmark(marker: str) -> None:
    if marker in _markers:
        _markers.discard(marker)
        with contextlib.suppress(OSError):
            os.unlink(_path_of(marker))  # noqa: PTH108 - importing pathlib would slow every Python's start


@contextlib.contextmanager
def _patch_jax(jax: Any) -> Iterator[None]:
    with _pause_the_collector():
        yield
        # Not at the top: every Python process of a run imports this module, and few of them use JAX.
        from tpusystem_agent.injected.jax_internals import (
            cache_patches,
            profiling,
            recorder_patches,
            unknown_jax,
        )
        from tpusystem_agent.injected.jax_internals import exit_patches as exit_patches

        # First, so that the recorder refuses a second join before that is noted.
        with unknown_jax.costs("the check of its processes' exits"):
            exit_patches.install(jax)
        recorder_patches.install(jax)
        profiling.install(jax)
        cache_patches.install(jax)
        # After every patch.
        unknown_jax.warn_on_first_use(jax)


@contextlib.contextmanager
def _pause_the_collector() -> Iterator[None]:
    """The import makes some 90,000 objects that all stay, and each would be traced twice or more."""
    if not gc.isenabled() or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation untraced.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


@contextlib.contextmanager
def _watch_the_join(distributed: Any) -> Iterator[None]:
    yield
    from tpusystem_agent.injected.jax_internals import unknown_jax

    with unknown_jax.costs("the watch on how its processes join"):
        make_client = distributed._jax.get_distributed_runtime_client

        def once_listening(address: str, *arguments: Any, **options: Any) -> Any:
            _await_listener(address)
            for marker in _markers:
                with contextlib.suppress(OSError):
                    os.close(os.open(_path_of(marker), os.O_CREAT, 0o600))
            return make_client(address, *arguments, **options)

        distributed._jax.get_distributed_runtime_client = once_listening


@contextlib.contextmanager
def _watch_for_preemption(multihost_utils: Any) -> Iterator[None]:
    yield
    ask = multihost_utils.reached_preemption_sync_point

    @functools.wraps(ask)
    def watched(*arguments: Any, **options: Any) -> Any:
        _unmark(IGNORES_SIGTERM)
        return ask(*arguments, **options)

    multihost_utils.reached_preemption_sync_point = watched


@contextlib.contextmanager
def _check_orbax_folders(checkpoint: Any) -> Iterator[None]:
    yield
    from tpusystem_agent.injected.jax_internals import orbax_patches, unknown_jax

    with unknown_jax.costs("the check of Orbax's folders"):
        orbax_patches.install(checkpoint)


def _await_listener(address: str) -> None:
    """A worker that dials before the coordinator listens sleeps a second in gRPC's back-off."""
    import socket

    host, _, port = address.rpartition(":")
    pause, deadline = 0.002, time.monotonic() + _LISTENER_SECONDS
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


_AROUND_IMPORT: dict[str, Callable[[Any], contextlib.AbstractContextManager[None]]] = {
    "jax": _patch_jax,
    "jax._src.distributed": _watch_the_join,
    "jax.experimental.multihost_utils": _watch_for_preemption,
    "orbax.checkpoint": _check_orbax_folders,
}


def around_import(name: str, adjust: Callable[[Any], contextlib.AbstractContextManager[None]]) -> None:
    """For a module that has not been imported yet."""
    _AROUND_IMPORT[name] = adjust


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        import_time.note_import(name)
        if name == "orbax.checkpoint":
            _unmark(IGNORES_SIGTERM)
        spec = PathFinder.find_spec(name, path) if name in _AROUND_IMPORT else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        with _AROUND_IMPORT[self.name](module):
            super().exec_module(module)
