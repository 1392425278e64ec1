"""Finds the newest checkpoint that is whole, and reads it. All hosts take the same turns in here."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tpusystem.model import checkpoint_events
from tpusystem.program.checkpointing.announcing import warn
from tpusystem.program.checkpointing.memory import CopyId, MemoryTier, Unusable, header_of
from tpusystem.program.checkpointing.peers import Bytes, Peers, can_serve_all
from tpusystem.program.checkpointing.storage import StorageTier
from tpusystem.program.checkpointing.template import Snapshot, Template

_MOST_FROM_STORAGE = 16
_LONGEST_ERROR = 300


@dataclass(frozen=True)
class Restored:
    snapshot: Snapshot
    positions: Sequence[str] | None
    source: str
    """Completes "from"."""
    copy: CopyId | None = None


class Restorer:
    def __init__(
        self,
        template: Template,
        peers: Peers,
        memory: MemoryTier | None,
        storage: StorageTier,
        directory: str,
    ) -> None:
        self._template = template
        self._peers = peers
        self._memory = memory
        self._storage = storage
        self._directory = directory
        self._passed_over: list[str] = []
        self._unreadable: dict[int, str] = {}
        self._lost: dict[CopyId, str] = {}

        own = {"copies": memory.copies() if memory else [], "layout": template.layout}
        first = {"stored": self._stored(), "now": time.time_ns() // 10**6} if peers.index == 0 else {}
        hosts = peers.exchange(own | first)
        self._layouts = [host["layout"] for host in hosts]
        self._copies = [{CopyId(*copy) for copy in host["copies"]} for host in hosts]
        self._in_storage = [CopyId(*one) for one in hosts[0]["stored"]]
        self._in_memory = set[CopyId]().union(*self._copies)
        known = (*self._in_memory, *self._in_storage)
        self.session: int = max([hosts[0]["now"], *(one.session + 1 for one in known)])

    def restore(self) -> Restored | None:
        candidates = [(one, True) for one in self._in_memory] + [(one, False) for one in self._in_storage]
        restored = None
        for copy, is_in_memory in sorted(
            candidates, key=lambda one: (one[0].step, one[1], one[0]), reverse=True
        ):
            if restored := self._from_memory(copy) if is_in_memory else self._from_storage(copy.step):
                break
        if self._unreadable and not restored:
            step, error = next(iter(self._unreadable.items()))
            raise RuntimeError(
                f"No checkpoint in {self._directory} can be read. That of step {step} gives {error}. "
                "To train from the start, move them away."
            )
        self._explain(restored)
        readable = (one.step for one in self._in_storage if one.step not in self._unreadable)
        self._storage.newest = max(readable, default=None)
        return restored

    def _stored(self) -> list[CopyId]:
        found = []
        for step in self._storage.steps()[:_MOST_FROM_STORAGE]:
            session = 0
            # If it is damaged, that shows when it is restored.
            with suppress(OSError, ValueError, LookupError):
                session = notes.session if (notes := self._storage.notes_of(step)) else 0
            found.append(CopyId(step, session))
        return found

    def _from_memory(self, copy: CopyId) -> Restored | None:
        assert self._memory
        peers, known = self._peers, (*self._in_memory, *self._in_storage)
        if any(other.session > copy.session and other.step < copy.step for other in known):
            self._passed_over.append(
                f"step {copy.step} in memory is stale, as training has gone on without it"
            )
            return None
        own, flaw = self._own_data(copy)
        answers = peers.exchange([own is not None and header_of(own)["layout"], flaw])
        offers = [[layout] if layout else [] for layout, _ in answers]
        flaws = (
            f"step {copy.step} in the memory of process {at} {one[1]}"
            for at, one in enumerate(answers)
            if one[1]
        )
        self._passed_over += list(flaws)[:1]
        if not can_serve_all(offers, self._layouts):
            is_whole = all(offers)
            self._lost[copy] = "is sharded in another way" if is_whole else "lacks the part of a host"
            return None
        lacking = [host for host, layout in enumerate(self._layouts) if layout not in offers[host]]
        if lacking:
            own = peers.hand_on(own, offers, self._layouts)
            if not all(peers.exchange(peers.index not in lacking or self._is_intact(own, copy))):
                self._passed_over.append(f"step {copy.step} was damaged on its way between two hosts")
                return None
        assert own is not None
        source = (
            f"memory, which {len(lacking)} of {peers.count} hosts got from a peer" if lacking else "memory"
        )
        return Restored(self._memory.snapshot_of(own), header_of(own)["positions"], source, copy)

    def _own_data(self, copy: CopyId) -> tuple[Bytes | None, str | None]:
        assert self._memory
        try:
            return self._memory.read(copy) if copy in self._copies[self._peers.index] else None, None
        except Unusable as flaw:
            return None, str(flaw)

    def _is_intact(self, data: Bytes, copy: CopyId) -> bool:
        assert self._memory
        with suppress(Unusable):
            self._memory.check(data, copy)
            return True
        return False

    def _from_storage(self, step: int) -> Restored | None:
        restored = difference = error = None
        try:
            notes = self._storage.notes_of(step)
            if not (difference := notes and self._template.difference_from(notes.forms)):
                snapshot = self._storage.restore(step, notes)
                restored = Restored(snapshot, notes.positions if notes else None, self._directory)
        # Orbax and TensorStore raise errors of many kinds for a file that is missing or cut short.
        except Exception as cause:
            while cause.__cause__:
                cause = cause.__cause__  # type: ignore[assignment]
            error = f"{type(cause).__name__}: {' '.join(str(cause).split())[:_LONGEST_ERROR]}"
        answers = self._peers.exchange([difference, error])
        if difference := next((one for one, _ in answers if one), None):
            raise ValueError(
                f"The checkpoint of step {step} in {self._directory} is of another state: {difference}. "
                "To train this one, start a new run or give it another directory."
            )
        if error := next((one for _, one in answers if one), None):
            self._unreadable[step] = error
            return None
        return restored

    def _explain(self, restored: Restored | None) -> None:
        step, causes = restored.snapshot.step if restored else 0, list(self._passed_over)
        # A kill in the middle of a save leaves the newest copy unfinished, which is worth no warning.
        if not (restored and restored.copy):
            causes += [
                f"step {one.step} in memory {why}" for one, why in self._lost.items() if one.step > step
            ][:1]
        for unreadable, error in self._unreadable.items():
            name = self._storage.set_aside(unreadable, self.session)
            causes.append(f"step {unreadable} in storage cannot be read, and is now called {name} ({error})")
        if causes and self._peers.index == 0:
            outcome = f"restored step {step}" if restored else "found no checkpoint to restore"
            warn(checkpoint_events.PASSED_OVER, f"{outcome}: {'; '.join(causes)}")
