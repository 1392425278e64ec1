"""Refuses an Orbax checkpoint that cannot become whole, because its hosts do not share its folder.

Each host writes its own shards, and process 0 puts together those that it finds. Left alone, such a save
hangs for ten minutes or, without Orbax's array metadata, commits a checkpoint that lacks shards.
"""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tpusystem.model.environment import OUTPUT_DIR
from tpusystem_agent.injected.jax_internals.patching import Feature
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR

_Check = Callable[[Any, Sequence[Any], Path], str | None]
"""Returns why the save is refused, if it is."""


def install(feature: Feature) -> None:
    """Every way to save goes through these handlers."""
    for handler, check in (("ArrayHandler", _check_arrays), ("NumpyHandler", _warn_of_one_copy)):
        path = f"orbax.checkpoint:type_handlers.{handler}.serialize"
        feature.wrap(path, functools.partial(_checked, feature, check))


def _checked(feature: Feature, check: _Check, serialize: Callable[..., Any]) -> Callable[..., Any]:
    def refusal_of(handler: Any, values: Sequence[Any], infos: Sequence[Any], *_: Any, **__: Any) -> Any:
        folder = _folder_of(infos)
        return check(handler, values, folder) if folder and _is_the_pods_own(folder) else None

    async def checked(*arguments: Any, **options: Any) -> Any:
        refusal = None
        with feature.guarded():
            refusal = refusal_of(*arguments, **options)
        if refusal:
            raise RuntimeError(refusal)
        return await serialize(*arguments, **options)

    return checked


def _check_arrays(handler: Any, arrays: Sequence[Any], folder: Path) -> str | None:
    # Local checkpoints have no primary host: each keeps one of its own, on purpose.
    if getattr(handler, "_primary_host", None) is None:
        return None
    shares_out_replicas = getattr(handler, "_use_replica_parallel", False)
    spread = [array for array in arrays if not getattr(array, "is_fully_addressable", True)]
    if any(shares_out_replicas or not array.is_fully_replicated for array in spread):
        # A run's status quotes the first 200 characters of an error, and the remedy must be among them.
        problem = f"Orbax needs one folder for all hosts, and each pod has its own. {_remedy()}"
        where = f"The folder is {str(folder).partition('.orbax-checkpoint-tmp')[0]}."
        # The program may catch the error, and train on without checkpoints.
        events.warn(events.FOLDER_NOT_SHARED, f"could not save a checkpoint. {problem} {where}")
        return f"{problem}\n{where}"
    _warn_of_one_copy(handler, arrays, folder)
    return None


def _warn_of_one_copy(_handler: Any, _values: Sequence[Any], folder: Path) -> None:
    """Process 0 writes all of such a checkpoint, so it is whole, and the trouble comes with a restart."""
    if sys.modules["jax"].process_index() and folder.is_relative_to(_output_folder()):
        events.warn(
            events.FOLDER_NOT_SHARED,
            f"will not be able to restore the checkpoint that Orbax saves: only process 0 writes it, and "
            f"each pod has its own ${OUTPUT_DIR}. {_remedy()}",
        )


def _folder_of(infos: Sequence[Any]) -> Path | None:
    """None for a bucket, for a path that is yet to be chosen, and outside a run."""
    try:
        path = os.fspath(infos[0].parent_dir)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None
    is_in_a_run = EPOCH_DIR in os.environ and OUTPUT_DIR in os.environ
    return Path(path).resolve() if is_in_a_run and path.startswith("/") else None


def _is_the_pods_own(folder: Path) -> bool:
    """In the agent's work folder, or on the container's root. Any other volume may be shared."""
    work = Path(os.environ[EPOCH_DIR]).parent.resolve()
    existing = next(one for one in (folder, *folder.parents) if one.exists())
    return (
        folder.is_relative_to(work) or existing.stat().st_dev == Path("/").stat().st_dev != work.stat().st_dev
    )


def _output_folder() -> Path:
    return Path(os.environ[OUTPUT_DIR]).resolve()


def _remedy() -> str:
    if not _is_the_pods_own(_output_folder()):
        return f"Save under ${OUTPUT_DIR}, which all hosts share."
    renew = "shut the system down, start it again"
    return f"Run `kubectl tpu storage create`, {renew}, and save under ${OUTPUT_DIR}."
