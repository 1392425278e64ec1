"""Lists the features that rely on the insides of JAX and Orbax, and installs each after its import.

The patches are imported only then, because every Python process imports this module and few use JAX.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tpusystem_agent.injected.imports import finder

if TYPE_CHECKING:
    from tpusystem_agent.injected.jax_internals.patching import Feature

# Python 3.12 counts some hundreds of its own. A program that calls gc.freeze() adds many thousands.
_FROZEN_BY_PYTHON = 2000


def install() -> None:
    finder.AROUND_IMPORT["jax"] = _around_jax
    finder.AROUND_IMPORT["jax.experimental.multihost_utils"] = _around_multihost_utils
    finder.AROUND_IMPORT["orbax.checkpoint"] = _around_orbax


@contextmanager
def _around_jax(_: object) -> Iterator[None]:
    with _collector_paused():
        with _guarded_import():
            from tpusystem_agent.injected.jax_internals import priming_patches

            priming_patches.exempt_tpu_flags()
        yield
        with _guarded_import():
            patch_jax()


def patch_jax() -> None:
    """Where several features wrap one function, the later one is the outer one and so is called first."""
    from tpusystem_agent.injected.jax_internals import (
        cache_patches,
        checkpoint_patches,
        coordination_patches,
        exit_patches,
        launch_patches,
        priming_patches,
        profiling,
        quick_join,
    )
    from tpusystem_agent.injected.jax_internals.patching import Feature, jax_version, warn_on_first_use
    from tpusystem_agent.injected.recorder import current

    Feature("a quick join").install(quick_join.install)
    Feature("a quick stop").install(exit_patches.watch_sigterm)
    Feature("a quick exit after a failure").install(exit_patches.find_the_barrier)
    Feature("the check of its processes' exits").install(exit_patches.watch_the_join)
    # Inside the recorder, which numbers each launch.
    Feature("its findings").install(_install_findings)
    # Outside the exit check, so that a second join is refused before it is noted.
    recorder = Feature("the flight recorder")
    recorder.install(launch_patches.install, coordination_patches.install)
    if not recorder.is_installed:
        current.problem = f"it does not know JAX {jax_version()} ({recorder.problem})"
    Feature("`kubectl tpu profile`").install(profiling.install)
    Feature("multi-tier checkpoints").install(checkpoint_patches.serve_after_the_join)
    Feature("the pod's compilation cache").install(cache_patches.install)
    # Outermost, so that a program on trial is stopped before another wrapper has a side effect.
    priming = Feature("primed imports")
    priming.install(priming_patches.install)
    if not priming.is_installed:
        priming_patches.announce_use_of_devices()
    warn_on_first_use(also=current.recorder)


def _install_findings(feature: "Feature") -> None:
    """These patches alone import parts of JAX, and a failure of that must cost no other feature."""
    from tpusystem_agent.injected.jax_internals import finding_patches

    finding_patches.install(feature)


@contextmanager
def _around_multihost_utils(_: object) -> Iterator[None]:
    yield
    with _guarded_import():
        from tpusystem_agent.injected.jax_internals import exit_patches, patching

        polling = patching.Feature("a quick stop")
        polling.install(exit_patches.watch_polling)
        if not polling.is_installed:
            exit_patches.assume_polling()


@contextmanager
def _around_orbax(_: object) -> Iterator[None]:
    yield
    with _guarded_import():
        from tpusystem_agent.injected.jax_internals import checkpoint_patches, orbax_patches, patching

        patching.Feature("the check of Orbax's folders").install(orbax_patches.install)
        patching.Feature("the counting of its checkpoints").install(checkpoint_patches.follow_saves)


@contextmanager
def _guarded_import() -> Iterator[None]:
    """Importing our patches can fail too, as when the program has a module of a standard one's name."""
    try:
        yield
    except Exception as error:
        with suppress(Exception):
            from tpusystem_agent.injected.jax_internals.patching import Feature

            Feature("all that relies on JAX's insides").give_up(error)


@contextmanager
def _collector_paused() -> Iterator[None]:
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
