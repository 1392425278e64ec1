"""Puts the pod's cache beside whichever one a program has chosen.

JAX goes on treating the chosen one as ever: only process 0 writes it, and only what took long to compile.
"""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpusystem_agent.injected.jax_internals import unknown_jax
from tpusystem_agent.local_cache import pod_cache
from tpusystem_agent.local_cache.pod_cache import PodCache

_FEATURE = "the pod's compilation cache"
_WRITE_ARGUMENTS = ("cache_key", "compile_time_secs", "module_name", "backend", "executable")
# Before 0.11, JAX could not load code that calls back into Python, and so had to know of that here.
_KNOWN_WRITES = (_WRITE_ARGUMENTS, (*_WRITE_ARGUMENTS, "host_callbacks"))


class _Compilation(threading.local):
    """The one that this thread is at."""

    uses_all_devices = False
    is_kept = False
    is_for_the_pod_alone = False


_compilation = _Compilation()


class _BothCaches:
    def __init__(self, jax: Any, pod: PodCache, chosen: Any) -> None:
        self._jax, self._pod, self._chosen = jax, pod, chosen

    def get(self, key: str) -> bytes | None:
        if self._chosen is None:
            return self._pod.get(key)
        if self._jax._src.distributed.global_state.process_id:
            return self._pod.get(key) or self._get_chosen(key)
        # Only by asking can process 0 find out what the chosen cache lacks.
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
            cache = self._jax._src.compilation_cache
            _, seconds = cache.extract_executable_and_time(cache.decompress_executable(data))
            if _took_long(self._jax, seconds):
                # It may be read-only, which is no reason to compile.
                with suppress(OSError):
                    self._chosen.put(key, data)
        return data


def install(jax: Any) -> None:
    if pod_cache.FOLDER in os.environ:
        with unknown_jax.costs(_FEATURE):
            _patch(jax, PodCache(Path(os.environ[pod_cache.FOLDER])))


def _patch(jax: Any, pod: PodCache) -> None:
    """Raises, having changed nothing, for a JAX whose insides have moved."""
    cache, compiler = jax._src.compilation_cache, jax._src.compiler
    get_cache, get_key, write = cache._get_cache, cache.get_cache_key, compiler._cache_write
    if write.__code__.co_varnames[: write.__code__.co_argcount] not in _KNOWN_WRITES:
        raise TypeError("JAX writes its cache in another way")

    def get_both(backend: Any) -> Any:
        folder = jax.config.jax_compilation_cache_dir
        if not folder or getattr(jax.config, "jax_compilation_cache_check_contents", False):
            return get_cache(backend)
        # JAX would stay with the first folder that it opens, even if the program then chose another.
        return _BothCaches(jax, pod, None if folder == str(pod.folder) else get_cache(backend))

    def key_of(module: Any, devices: Any, options: Any, backend: Any, *rest: Any, **more: Any) -> Any:
        key = get_key(module, devices, options, backend, *rest, **more)
        _compilation.uses_all_devices = False
        with unknown_jax.costs(_FEATURE):
            # An array of any shape, or in later releases a list.
            count = devices.size if hasattr(devices, "size") else len(devices)
            _compilation.uses_all_devices = count == backend.device_count()
            if _key_tells_all(jax, module):
                return key
        return f"{key}-{os.urandom(8).hex()}"

    def write_on_every_host(
        key: str, seconds: float, name: str, backend: Any, executable: Any, *callbacks: Any
    ) -> None:
        _compilation.is_kept = False
        write(key, seconds, name, backend, executable, *callbacks)
        # Reloading code for only some of a slice's devices has been reported to crash libtpu, so no more
        # of that is kept than JAX would keep by itself.
        is_wanted = backend.platform != "tpu" or _compilation.uses_all_devices or _took_long(jax, seconds)
        if (
            is_wanted
            and not (any(callbacks) or _compilation.is_kept)
            and isinstance(get_both(backend), _BothCaches)
        ):
            _compilation.is_for_the_pod_alone = True
            # Not every executable can be serialized.
            with suppress(Exception), unknown_jax.costs(_FEATURE):
                cache.put_executable_and_time(key, name, executable, backend, int(seconds))
            _compilation.is_for_the_pod_alone = False

    cache._get_cache, cache.get_cache_key, compiler._cache_write = get_both, key_of, write_on_every_host


def _key_tells_all(jax: Any, module: Any) -> bool:
    """A `custom_partitioning` rule is in the key only by its address, which a later run may have again."""
    rules = sys.modules.get("jax._src.custom_partitioning")
    if (
        not rules
        or not rules._sharding_callbacks
        or jax.config.jax_remove_custom_partitioning_ptr_from_cache_key
    ):
        return True
    return "CustomSPMDPartitioning" not in module.operation.get_asm(large_elements_limit=0)


def _took_long(jax: Any, seconds: float) -> bool:
    return bool(seconds >= jax.config.jax_persistent_cache_min_compile_time_secs)
