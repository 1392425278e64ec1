"""Saves to both places. Hosts meet in one small collective now and then, and in between only count steps."""

from __future__ import annotations

import time
import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

import jax

from tpusystem.model.errors import listed
from tpusystem.program.checkpointing.announcing import blocking
from tpusystem.program.checkpointing.memory import CopyId, MemoryTier, is_on_the_cpu
from tpusystem.program.checkpointing.pace import Pace, Timing
from tpusystem.program.checkpointing.peers import Peers
from tpusystem.program.checkpointing.storage import StorageTier
from tpusystem.program.checkpointing.template import Snapshot, Template


@dataclass(frozen=True)
class Offer:
    """What the program last gave to `save`."""

    step: int
    leaves: Sequence[Any]
    position: str | None


class _Word(NamedTuple):
    """What each host brings to a meeting."""

    step: int
    checksum: int
    position: str | None
    is_writing: bool
    is_storing: bool
    last_written: list[int] | None
    is_signalled: bool
    timing: list[float]


class Saver:
    def __init__(
        self,
        template: Template,
        peers: Peers,
        memory: MemoryTier | None,
        storage: StorageTier,
        pace: Pace,
        session: int,
        restored_copy: CopyId | None,
    ) -> None:
        self._template = template
        self._peers = peers
        self._memory = memory
        self._storage = storage
        self._pace = pace
        self._session = session
        self._whole = restored_copy
        """The newest copy that all hosts are known to have."""
        self._attempted: CopyId | None = None
        self._calls, self._calls_wanted = 0, 1
        self._met_at, self._cost_seconds = time.monotonic(), 0.0

    def count_call(self) -> bool:
        """Returns whether the hosts meet at this one."""
        self._calls += 1
        return self._calls >= self._calls_wanted

    def meet(self, offer: Offer, is_forced: bool, is_signalled: bool) -> bool:
        """Saves wherever it is time to. Returns whether any host has been told to stop."""
        # The steps that the devices have yet to finish are training, and no cost of ours.
        jax.block_until_ready(offer.leaves)
        began = time.monotonic()
        step_seconds = (began - self._met_at) / max(self._calls, 1)
        with blocking():
            if is_forced and self._memory:
                self._memory.wait()
            snapshot = self._template.snapshot(offer.step, offer.leaves)
            words = self._exchange(snapshot, offer.position, is_signalled, step_seconds)
            positions = None if offer.position is None else [word.position or "" for word in words]
            timings = [Timing(*word.timing) for word in words]
            if self._memory and not any(word.is_writing for word in words):
                self._save_to_memory(snapshot, positions, words)
            self._cost_seconds = time.monotonic() - began
            # The first goes to storage at once, so that a folder which cannot be written shows early.
            is_due = self._storage.newest is None or self._pace.is_storage_due(timings)
            is_wanted = is_forced or (is_due and not any(word.is_storing for word in words))
            if is_wanted and self._storage.newest != offer.step:
                self._storage.save(snapshot, self._session, positions)
        self._calls_wanted = self._pace.calls_until_the_next_meeting(timings, self._calls_wanted)
        self._calls, self._met_at = 0, time.monotonic()
        return any(word.is_signalled for word in words)

    def _exchange(
        self, snapshot: Snapshot, position: str | None, is_signalled: bool, step_seconds: float
    ) -> list[_Word]:
        memory, storage = self._memory, self._storage
        checksums = self._template.checksums(snapshot) if self._peers.count > 1 else {}
        # CPU devices compute on the cores that also do the writing.
        cost = self._cost_seconds + (memory.writing_seconds if memory and is_on_the_cpu() else 0)
        timing = Timing(step_seconds, cost, time.monotonic() - storage.began_at, storage.blocked_seconds)
        own = _Word(
            step=snapshot.step,
            checksum=zlib.crc32(repr(checksums).encode()),
            position=position,
            is_writing=bool(memory and memory.is_busy),
            is_storing=storage.is_busy,
            last_written=list(memory.last_written) if memory and memory.last_written else None,
            is_signalled=is_signalled,
            timing=[round(seconds, 6) for seconds in astuple(timing)],
        )
        words = [_Word(*word) for word in self._peers.exchange(own)]
        if len(steps := sorted({word.step for word in words})) > 1:
            raise ValueError(f"The hosts are saving the steps {listed(steps)}. All must call `save` alike.")
        if len({word.checksum for word in words}) > 1:
            each = self._peers.exchange(checksums)
            odd = [path for path in checksums if len({host[path] for host in each}) > 1]
            raise ValueError(
                f"The hosts have different values of {listed(odd)}, and a checkpoint can keep only one. "
                "Make it an array that spans the hosts, or derive it from the step and the process index."
            )
        return words

    def _save_to_memory(
        self, snapshot: Snapshot, positions: Sequence[str] | None, words: Sequence[_Word]
    ) -> None:
        assert self._memory
        if self._attempted and self._attempted.step == snapshot.step:
            return
        stored = None if any(word.is_storing for word in words) else self._storage.newest
        if self._attempted and all(word.last_written == list(self._attempted) for word in words):
            self._whole = self._attempted
        elif self._attempted and self._whole and stored is not None and stored >= self._whole.step:
            # The folder may have room for only one copy, and storage has overtaken the one in it.
            self._whole = None
        self._memory.keep_only([self._whole])
        self._attempted = CopyId(snapshot.step, self._session)
        self._memory.save(snapshot, self._session, positions)
