"""Puts the pod's cache beside whichever one a program has chosen.

JAX goes on treating the chosen one as ever: only process 0 writes it, and only what took long to compile.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.jax_internals.shared_targets import DISTRIBUTED_STATE
from tpusystem_agent.local_cache import pod_cache
from tpusystem_agent.local_cache.pod_cache import PodCache

_CACHE = "jax._src.compilation_cache"
_WRITE = "jax._src.compiler:_cache_write"
_WRITE_ARGUMENTS = ("cache_key", "compile_time_secs", "module_name", "backend", "executable")
# Before 0.11, JAX could not load code that calls back into Python, and so had to know of that here.
_KNOWN_WRITES = (_WRITE_ARGUMENTS, (*_WRITE_ARGUMENTS, "host_callbacks"))


class _Compilation(threading.local):
    """The one that this thread is working on."""

    uses_all_devices = False
    is_kept = False
    is_for_the_pod_alone = False


_compilation = _Compilation()


class _BothCaches:
    def __init__(self, pod: PodCache, chosen: Any) -> None:
        self._pod, self._chosen = pod, chosen

    def get(self, key: str) -> bytes | None:
        if self._chosen is None:
            return self._pod.get(key)
        if find(f"{DISTRIBUTED_STATE}.process_id"):
            return self._pod.get(key) or self._get_chosen(key)
        # Process 0 asks the chosen cache first, so that it can add what that lacks.
        return self._get_chosen(key) or self._get_and_share(key)

    def put(self, key: str, data: bytes) -> None:
        self._pod.put(key, data)
        _compilation.is_kept = True
        if self._chosen is not None and not _compilation.is_for_the_pod_alone:
            self._chosen.put(key, data)

    def _get_chosen(self, key: str) -> bytes | None:
        data: bytes | None = self._chosen.get(key)
        if data and not self._pod.touch(key):
            self._pod.put(key, data)
        return data

    def _get_and_share(self, key: str) -> bytes | None:
        if data := self._pod.get(key):
            cache = find(_CACHE)
            _, seconds = cache.extract_executable_and_time(cache.decompress_executable(data))
            if _took_long(seconds):
                # It may be read-only, which is no reason to compile.
                with suppress(OSError):
                    self._chosen.put(key, data)
        return data


def install(feature: Feature) -> None:
    if pod_cache.FOLDER not in os.environ:
        return
    write = find(f"{_WRITE}.__code__")
    if write.co_varnames[: write.co_argcount] not in _KNOWN_WRITES:
        raise TypeError("JAX writes its cache in another way")
    for name in ("decompress_executable", "extract_executable_and_time", "put_executable_and_time"):
        find(f"{_CACHE}:{name}")
    find(f"{DISTRIBUTED_STATE}.process_id")
    pod = PodCache(Path(os.environ[pod_cache.FOLDER]))
    feature.wrap(f"{_CACHE}:_get_cache", partial(_with_the_pods_cache, pod))
    feature.wrap(f"{_CACHE}:get_cache_key", partial(_with_safe_keys, feature))
    feature.after(_WRITE, partial(_write_for_the_pod, feature))
    feature.before(_WRITE, lambda *_, **__: setattr(_compilation, "is_kept", False))


def _with_the_pods_cache(pod: PodCache, get_cache: Callable[..., Any]) -> Callable[..., Any]:
    def get_both(*arguments: Any, **options: Any) -> Any:
        folder = _option("jax_compilation_cache_dir")
        if not folder or _option("jax_compilation_cache_check_contents"):
            return get_cache(*arguments, **options)
        # JAX would stay with the first folder that it opens, even if the program then chose another.
        return _BothCaches(pod, None if folder == str(pod.folder) else get_cache(*arguments, **options))

    return get_both


def _with_safe_keys(feature: Feature, get_key: Callable[..., Any]) -> Callable[..., Any]:
    """A computation whose key might stand for other code too gets one that is never used again."""

    def key_of(*arguments: Any, **options: Any) -> Any:
        key = get_key(*arguments, **options)
        _compilation.uses_all_devices = False
        with feature.guarded():
            module, devices, _, backend, *_ = arguments
            # An array of any shape, or in later releases a list.
            count = devices.size if hasattr(devices, "size") else len(devices)
            _compilation.uses_all_devices = count == backend.device_count()
            if _is_key_complete(module):
                return key
        return f"{key}-{os.urandom(8).hex()}"

    return key_of


def _write_for_the_pod(
    feature: Feature, _: None, key: str, seconds: float, name: str, backend: Any, code: Any, *callbacks: Any
) -> None:
    """Follows JAX's own write, which keeps only what took long, and only on process 0."""
    # Reloading code for only some of a slice's devices has been reported to crash libtpu, so no more
    # of that is kept than JAX would keep by itself.
    is_wanted = backend.platform != "tpu" or _compilation.uses_all_devices or _took_long(seconds)
    if not is_wanted or any(callbacks) or _compilation.is_kept:
        return
    if isinstance(find(f"{_CACHE}:_get_cache")(backend), _BothCaches):
        _compilation.is_for_the_pod_alone = True
        try:
            find(f"{_CACHE}:put_executable_and_time")(key, name, code, backend, int(seconds))
        except (AttributeError, TypeError) as error:
            feature.give_up(error)
        except Exception:
            pass  # Not every executable can be serialized.
        finally:
            _compilation.is_for_the_pod_alone = False


def _is_key_complete(module: Any) -> bool:
    """A `custom_partitioning` rule is in the key only by its address, which a later run may have again."""
    rules = sys.modules.get("jax._src.custom_partitioning")
    if (
        not rules
        or not rules._sharding_callbacks
        or _option("jax_remove_custom_partitioning_ptr_from_cache_key")
    ):
        return True
    return "CustomSPMDPartitioning" not in module.operation.get_asm(large_elements_limit=0)


def _took_long(seconds: float) -> bool:
    return bool(seconds >= _option("jax_persistent_cache_min_compile_time_secs"))


def _option(name: str) -> Any:
    return getattr(sys.modules["jax"].config, name, None)
