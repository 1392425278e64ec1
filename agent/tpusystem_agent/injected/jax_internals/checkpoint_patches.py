"""Shows `checkpoints` when a program saves and restores.

Orbax's monitoring events say when a save is complete and how long it blocked. They give no step, and leave
out some waits and restores, so a few of its methods are wrapped too.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tpusystem_agent.injected.checkpoints import multi_tier
from tpusystem_agent.injected.checkpoints.saves import Saves
from tpusystem_agent.injected.jax_internals import coordinator
from tpusystem_agent.injected.jax_internals.patching import Feature
from tpusystem_agent.injected.jax_internals.shared_targets import MAKE_CLIENT

_BLOCKING = (
    *("Checkpointer.save", "Checkpointer.restore"),
    *("AsyncCheckpointer.save", "AsyncCheckpointer.wait_until_finished"),
    *("CheckpointManager.save", "CheckpointManager.wait_until_finished"),
)

_saves = Saves()


def follow_saves(feature: Feature) -> None:
    """After the import of Orbax."""
    feature.listen("event", _saves.on_event)
    feature.listen("event_duration_secs", _saves.on_duration)
    for name in _BLOCKING:
        feature.wrap(f"orbax.checkpoint:{name}", _timed)
    for handler in ("ArrayHandler", "NumpyHandler"):
        path = f"orbax.checkpoint:type_handlers.{handler}"
        feature.wrap(f"{path}.serialize", functools.partial(_noting, feature, _saves.on_arrays_written, 1))
        feature.wrap(f"{path}.deserialize", functools.partial(_noting, feature, _saves.on_arrays_read, 0))


def serve_after_the_join(feature: Feature) -> None:
    feature.before(MAKE_CLIENT, lambda *_, **__: serve_multi_tier())


def serve_multi_tier() -> None:
    multi_tier.serve(coordinator.client, coordinator.get_unrecorded)


def _timed(method: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any, **options: Any) -> Any:
        with _saves.blocking():
            return method(*arguments, **options)

    return timed


def _noting(
    feature: Feature, note: Callable[[str], None], place: int, method: Callable[..., Any]
) -> Callable[..., Any]:
    """`place` is that of `infos` among the method's arguments."""

    async def noting(handler: Any, *arguments: Any, **options: Any) -> Any:
        with feature.guarded():
            note(_folder_of(options["infos"] if "infos" in options else arguments[place]))
        return await method(handler, *arguments, **options)

    return noting


def _folder_of(infos: Sequence[Any]) -> str:
    """Empty for a path that is yet to be chosen."""
    with suppress(LookupError, TypeError, ValueError):
        return str(infos[0].parent_dir)
    return ""
