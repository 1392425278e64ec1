"""The lasting checkpoints: a folder for each step, as Orbax's CheckpointManager makes and reads them.

What only we need goes into each checkpoint's custom metadata. A checkpoint without that is somebody's own,
and is restored but never deleted.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from tpusystem.model import checkpoint_events
from tpusystem.program.checkpointing.announcing import announce
from tpusystem.program.checkpointing.background import BackgroundWork
from tpusystem.program.checkpointing.template import Kind, Slot, Snapshot, Template

_OURS = "tpusystem"
_ITEM = "default"
_METADATA = "_CHECKPOINT_METADATA"


@dataclass(frozen=True)
class Notes:
    session: int
    forms: dict[str, str]
    kinds: Sequence[str]
    positions: Sequence[str] | None


class StorageTier:
    def __init__(self, directory: str, keep: int | None, template: Template) -> None:
        self._directory = epath.Path(directory)
        self._keep = keep
        self._template = template
        self._work = BackgroundWork()
        self._checkpointer: Any = None
        self.began_at = time.monotonic()
        """When the last save did, or else the program."""
        self.blocked_seconds = 0.0
        """By the last save."""
        self.newest: int | None = None
        """The step of the last save that was begun, or of the newest that there was."""

    @property
    def is_busy(self) -> bool:
        self._work.raise_if_failed()
        return self._work.is_busy

    def steps(self) -> list[int]:
        """Those that Orbax has committed, the newest first."""
        found = ocp.step.standard_name_format().find_all(self._directory) if self._directory.exists() else ()
        return sorted((one.step for one in found), reverse=True)

    def notes_of(self, step: int) -> Notes | None:
        if not (path := self._directory / str(step) / _METADATA).exists():
            return None
        ours = (json.loads(path.read_text()).get("custom_metadata") or {}).get(_OURS)
        return ours and Notes(ours["session"], ours["forms"], ours["kinds"], ours["positions"])

    def restore(self, step: int, notes: Notes | None) -> Snapshot:
        """It waits for no other host, so one that fails leaves none at a barrier."""
        template = self._template
        how = _as_item(template.as_tree(list(map(_restore_args, template.slots))))
        arguments = ocp.args.PyTreeRestore(item=jax.tree.map(lambda _: 0, how), restore_args=how)
        tree = ocp.PyTreeCheckpointHandler().restore(self._directory / str(step) / _ITEM, args=arguments)
        leaves = jax.block_until_ready(jax.tree.leaves(tree))
        for slot, leaf in zip(template.slots, leaves, strict=True):
            if leaf.shape != slot.shape:
                raise ValueError(f"{slot.path} has the shape {list(leaf.shape)} there, and is {slot.form}")
        kinds = notes.kinds if notes else [slot.kind for slot in template.slots]
        return Snapshot(step, leaves, list(map(Kind, kinds)))

    def save(self, snapshot: Snapshot, session: int, positions: Sequence[str] | None) -> None:
        """Returns once the arrays have left the devices."""
        self._work.wait()
        self.began_at, self.newest = time.monotonic(), snapshot.step
        announce(checkpoint_events.BEGAN, step=snapshot.step, place=checkpoint_events.STORAGE)
        if self._checkpointer is None:
            self._open()
        notes = Notes(session, self._template.forms, [kind.value for kind in snapshot.kinds], positions)
        item = ocp.args.StandardSave(_as_item(self._template.as_tree(snapshot.leaves)))
        with _without_a_mesh():
            self._checkpointer.save(
                self._directory / str(snapshot.step),
                args=ocp.args.Composite(**{_ITEM: item}),
                # In a bucket, a save that was cut short has the final name.
                force=True,
                custom_metadata={_OURS: vars(notes)},
            )
        self.blocked_seconds = time.monotonic() - self.began_at
        self._work.start(lambda: self._finish(snapshot.step))

    def wait(self) -> None:
        self._work.wait()

    def close(self) -> None:
        self._work.wait()
        if self._checkpointer:
            self._checkpointer.close()

    def set_aside(self, step: int, session: int) -> str:
        """It may only have been out of reach, so it is kept. Returns its new name."""
        name = f"unreadable-{step}-{session}"
        if jax.process_index() == 0:
            (self._directory / str(step)).rename(self._directory / name)
        return name

    def _open(self) -> None:
        if jax.process_index() == 0:
            self._directory.mkdir(parents=True, exist_ok=True)
            for path in self._directory.glob("*.orbax-checkpoint-tmp*"):
                path.rmtree()
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())

    def _finish(self, step: int) -> None:
        self._checkpointer.wait_until_finished()
        announce(checkpoint_events.SAVED, step=step, place=checkpoint_events.STORAGE)
        if jax.process_index() == 0 and self._keep:
            for old in self.steps()[self._keep :]:
                # What cannot be deleted now is tried again after the next save.
                with suppress(OSError, ValueError):
                    if self.notes_of(old):
                        (self._directory / str(old)).rmtree()


@contextmanager
def _without_a_mesh() -> Iterator[None]:
    """The Orbax that goes with JAX 0.6 cuts shards on single devices, which a program's mesh forbids."""
    if hasattr(jax, "set_mesh"):
        yield
        return
    swap = vars(jax.sharding)["set_mesh"]
    mesh = swap(None)
    try:
        yield
    finally:
        swap(mesh)


def _restore_args(slot: Slot) -> Any:
    if slot.is_spread:
        return ocp.ArrayRestoreArgs(restore_type=jax.Array, sharding=slot.sharding, global_shape=slot.shape)
    return ocp.RestoreArgs(restore_type=np.ndarray)


def _as_item(tree: Any) -> Any:
    """Orbax takes no bare array."""
    return {"state": tree} if jax.tree_util.treedef_is_leaf(jax.tree.structure(tree)) else tree
