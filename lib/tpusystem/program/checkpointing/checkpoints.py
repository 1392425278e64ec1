"""The three lines that a trainer needs: `with`, `restore` and `save`."""

from __future__ import annotations

import operator
import os
import signal
from pathlib import Path
from types import TracebackType
from typing import Any, SupportsIndex, TypeVar

import jax

from tpusystem.model import checkpoint_events, environment
from tpusystem.program.checkpointing.announcing import announce, blocking, say
from tpusystem.program.checkpointing.data_position import DataPosition
from tpusystem.program.checkpointing.memory import MemoryTier
from tpusystem.program.checkpointing.pace import Pace
from tpusystem.program.checkpointing.peers import Peers
from tpusystem.program.checkpointing.preemption import Preemption
from tpusystem.program.checkpointing.restoring import Restored, Restorer
from tpusystem.program.checkpointing.saving import Offer, Saver
from tpusystem.program.checkpointing.storage import StorageTier
from tpusystem.program.checkpointing.template import Template, are_equal_here

_State = TypeVar("_State")

_FOLDER = "checkpoints"


def checkpoints(
    directory: str | os.PathLike[str] | None = None,
    *,
    data: Any = None,
    keep: int | None = 2,
    storage_seconds: float | None = None,
) -> Checkpoints:
    """Returns an object that restores and saves training state. Use it in a `with` block, on every host.

    `directory` is where checkpoints are stored. It must be a path that all hosts share, or a `gs://` URL. By
    default it is `checkpoints` in `$TPUSYSTEM_OUTPUT_DIR`, or in the current folder outside a run.

    `data` is an iterator whose position is saved with the state. `keep` is how many stored checkpoints stay,
    and None keeps all. `storage_seconds` sets a fixed time between stored checkpoints, whatever they cost.
    """
    if keep is not None and keep < 1:
        raise ValueError(f"keep is {keep}. Give 1 or more, or None to keep every checkpoint.")
    if storage_seconds is not None and not storage_seconds >= 0:
        raise ValueError(f"storage_seconds is {storage_seconds}. Give 0 or more.")
    if directory is None:
        directory = Path(os.environ.get(environment.OUTPUT_DIR, ""), _FOLDER)
    path = os.fspath(directory)
    path = path.rstrip("/") if "://" in path else os.fspath(Path(path).expanduser().resolve())
    return Checkpoints(path, None if data is None else DataPosition(data), keep, storage_seconds)


class Checkpoints:
    def __init__(
        self, directory: str, data: DataPosition | None, keep: int | None, storage_seconds: float | None
    ) -> None:
        self.directory = directory
        self._data = data
        self._keep = keep
        self._storage_seconds = storage_seconds
        self._is_open = False
        self._saver: Saver | None = None
        self._latest: Offer | None = None

    def __enter__(self) -> Checkpoints:
        self._is_open = True
        announce(checkpoint_events.OPENED)
        return self

    def restore(self, state: _State) -> tuple[int, _State]:
        """Returns the step and state of the newest complete checkpoint, or 0 and `state` if there is none.

        Call it once, before `save`. `state` gives the structure and the shardings, and may consist of
        `jax.ShapeDtypeStruct`s.
        """
        if not self._is_open or self._saver:
            raise RuntimeError("Call `restore` once, inside `with tpusystem.checkpoints() as checkpoints:`.")
        self._template = template = Template(state)
        self._memory = _memory_for(self.directory, template)
        self._storage = StorageTier(self.directory, self._keep, template)
        self._peers = peers = Peers()
        with blocking():
            restorer = Restorer(template, peers, self._memory, self._storage, self.directory)
            restored = restorer.restore()
            if restored:
                state = self._resume(restored, peers)
        step, copy = (restored.snapshot.step, restored.copy) if restored else (0, None)
        if self._memory:
            self._memory.keep_only([copy])
        announce(checkpoint_events.RESTORED, step=step)
        pace = Pace(self._memory is not None, self._storage_seconds)
        self._preemption = Preemption(step)
        self._saver = Saver(template, peers, self._memory, self._storage, pace, restorer.session, copy)
        return step, state

    def save(self, step: SupportsIndex, state: Any, *, force: bool = False) -> None:
        """Saves `state` if a checkpoint is due. Call it after every step, on every host.

        `step` is the number of steps completed so far. `force` saves to storage now. After SIGTERM, it saves
        and then ends the program with exit code 143.
        """
        if not (self._is_open and self._saver):
            raise RuntimeError("Call `save` after `restore`, inside `with tpusystem.checkpoints()`.")
        step, latest = operator.index(step), self._latest
        if step < 0 or (latest and step <= latest.step and not (force and step == latest.step)):
            raise ValueError(
                f"Step {step} cannot be saved{f' after step {latest.step}' if latest else ''}. Count on from "
                "the step that `restore` returned, as in `save(step + 1, state)`."
            )
        offer, is_repeated = self._offer(step, state), False
        if latest and step == latest.step:
            self._require_the_same_state(latest, offer)
            offer, is_repeated = latest, True
        self._latest = offer
        must_stop = not is_repeated and self._preemption.has_reached_all_hosts()
        if self._saver.count_call() or force or must_stop:
            must_stop |= self._saver.meet(offer, force or must_stop, self._preemption.is_signalled)
        if must_stop:
            self._finish(offer)
            say(f"saved step {step} to {self.directory} after SIGTERM, and stops.")
            raise SystemExit(128 + signal.SIGTERM)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        has_failed = error is not None and not (isinstance(error, SystemExit) and error.code in (None, 0))
        try:
            if self._saver and not has_failed:
                self._end_in_order()
            elif self._saver:
                if self._memory:
                    self._memory.wait()
                # Among several hosts, the save in progress may wait for one that has died.
                if jax.process_count() == 1:
                    self._storage.wait()
        finally:
            if self._saver:
                self._preemption.close(was_obeyed=error is not None)
            self._is_open, self._saver, self._latest = False, None, None
            announce(checkpoint_events.CLOSED)

    def _resume(self, restored: Restored, peers: Peers) -> Any:
        step = restored.snapshot.step
        if self._data and not restored.positions:
            raise ValueError(
                f"The checkpoint of step {step} has no position of the data, which would start over. "
                "Leave `data` out, or give this run a directory of its own."
            )
        if self._data and restored.positions:
            self._data.go_to(restored.positions, peers.index, peers.count)
        state = self._template.state_of(restored.snapshot)
        # It may be the last step, and only in memory so far.
        self._latest = self._offer(step, state)
        # Each run has a folder of its own. Elsewhere, the next experiment finds this one's checkpoints.
        advice = (
            "" if environment.RUN_NAME in os.environ else f" To start from nothing, remove {self.directory}."
        )
        say(f"restored step {step} from {restored.source}.{advice}")
        return state

    def _offer(self, step: int, state: Any) -> Offer:
        return Offer(step, self._template.leaves_of(state), self._data.read() if self._data else None)

    def _require_the_same_state(self, earlier: Offer, offer: Offer) -> None:
        """Either place may have the step already, and replacing it there would leave a moment with none."""
        is_kept = not any(map(_is_deleted, earlier.leaves))
        is_same = is_kept and all(map(are_equal_here, earlier.leaves, offer.leaves))
        answers = self._peers.exchange([is_kept, is_same])
        if all(is_same for _, is_same in answers):
            return
        if all(is_kept for is_kept, _ in answers):
            self._finish(earlier)
        raise ValueError(
            f"Step {offer.step} has had another state, and a step can have only one. "
            f"Save this one as step {offer.step + 1}, or in a directory of its own."
        )

    def _end_in_order(self) -> None:
        latest = self._latest
        if latest and latest.step != self._storage.newest and any(map(_is_deleted, latest.leaves)):
            self._storage.close()
            raise RuntimeError(
                f"Step {latest.step} cannot be saved any more, because a later step has used up its arrays. "
                f"{self.directory} ends at step {self._storage.newest}. Call `save` after every step."
            )
        if latest:
            self._finish(latest)
        if self._memory:
            self._memory.keep_only([])

    def _finish(self, offer: Offer) -> None:
        """Returns once the step is in storage."""
        assert self._saver
        if offer.step != self._storage.newest:
            self._saver.meet(offer, is_forced=True, is_signalled=False)
        with blocking():
            if self._memory:
                self._memory.wait()
            self._storage.close()


def _memory_for(directory: str, template: Template) -> MemoryTier | None:
    if not (folder := os.environ.get(environment.LOCAL_CHECKPOINT_DIR)):
        return None
    most_bytes = os.environ.get(environment.LOCAL_CHECKPOINT_BYTES)
    return MemoryTier(Path(folder), int(most_bytes) if most_bytes else None, directory, template)


def _is_deleted(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and bool(leaf.is_deleted())
