"""Answers Orbax's `replicator.yaml` with the newest step of which every host can have its part."""

import io
import json
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tpusystem.model import wire
from tpusystem.program.checkpointing.peers import Bytes, Peers, can_serve_all
from tpusystem_agent.injected.checkpoints.backing_up import BackupPlan, StepKeeper
from tpusystem_agent.injected.checkpoints.step_copies import Backups, LocalSteps, Origin, StepCopy, copy_files
from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.ipc import events

_BACKUPS = "multi-tier"
_Key = tuple[int, int]


@dataclass(frozen=True)
class _Request:
    job: str
    nodes: int
    rank: int
    serves: tuple[int, ...]
    backup_steps: int | None
    backup_minutes: float | None

    @classmethod
    def read(cls, path: Path) -> "_Request":
        fields = dict(line.partition(": ")[::2] for line in path.read_text().splitlines())
        rank, peers = int(fields["node-rank"]), json.loads(fields["peer-ranks"])
        # Peers hold the same shards only if each slice has whole copies of the model.
        are_alike = int(fields["assume-data-parallelism"]) % (len(peers) + 1) == 0
        steps, minutes = (fields.get(f"backup-interval-{unit}") for unit in ("steps", "minutes"))
        return cls(
            job=fields["job-name"],
            nodes=int(fields["nodes"]),
            rank=rank,
            serves=tuple(sorted([rank, *(peers if are_alike else ())])),
            backup_steps=int(steps) if steps else None,
            backup_minutes=float(minutes) if minutes else None,
        )


def answer(path: Path, output: Path, client: Any, get: Callable[[str, int], bytes]) -> None:
    """It goes on to look after the folder, for as long as the program runs."""
    try:
        request, local = _Request.read(path), LocalSteps(path.parent)
        backups = Backups(output / _BACKUPS / f"worker-{request.rank}")
        search = _Search(request, local, backups)
        step = search.restore()
        local.begin_session(Origin(request.job, request.nodes, search.session, request.serves))
        marker = local.folder / f"{request.job.replace('/', '-')}-s{step or 0}-n{request.rank}-w0.restore"
        if step is None:
            marker.touch()
        else:
            marker.symlink_to(local.restored)
    except Exception as error:
        (path.parent / "replicator.failed").write_text(f"tpusystem: {first_line(error)}")
        return
    finally:
        path.unlink()
    plan = BackupPlan(request.backup_steps, request.backup_minutes, search.uploaders, search.session)
    uploads = request.rank == min(request.serves)
    StepKeeper(local, backups if uploads else None, plan, request.rank, step, client, get).serve()


class _Search:
    """All hosts take the same turns in here."""

    def __init__(self, request: _Request, local: LocalSteps, backups: Backups) -> None:
        self._request, self._local, self._peers = request, local, Peers()
        found = [*filter(None, map(local.copy_of, local.steps())), *backups.copies()]
        self._copies = [copy for copy in found if copy.origin.job == request.job]
        hosts = self._peers.exchange(
            {
                "rank": request.rank,
                "uploads": request.rank == min(request.serves),
                "now": time.time_ns() // 10**6,
                "copies": [[*copy.key, copy.origin.nodes] for copy in self._copies],
            }
        )
        self._ranks = [host["rank"] for host in hosts]
        self._nodes: dict[_Key, int] = {
            (step, session): nodes for host in hosts for step, session, nodes in host["copies"]
        }
        self.uploaders = sum(host["uploads"] for host in hosts)
        self.session: int = max([hosts[0]["now"], *(session + 1 for _, session in self._nodes)])

    def restore(self) -> int | None:
        """Puts the step into the local folder's `restored`."""
        keys, passed_over = sorted(self._nodes, reverse=True), list[int]()
        for key in keys:
            if self._nodes[key] != self._request.nodes:
                raise RuntimeError(
                    f"Step {key[0]} was saved by {self._nodes[key]} hosts, and there are "
                    f"{self._request.nodes}. Orbax's multi-tier checkpoints restore only onto as many."
                )
            is_stale = any(session > key[1] and step < key[0] for step, session in keys)
            if not is_stale and (source := self._fetch(key)):
                self._say(f"restores step {key[0]} from {source}", passed_over[source == "memory" :])
                return key[0]
            passed_over.append(key[0])
        self._local.keep_only(None)
        self._say("finds no multi-tier checkpoint to restore", passed_over)
        return None

    def _fetch(self, key: _Key) -> str | None:
        """Says where it came from, if all hosts have it now."""
        local, rank = self._local, self._request.rank
        own = next((copy for copy in self._copies if copy.key == key and copy.is_intact()), None)
        is_local = own is not None and own.folder.parent == local.folder
        answers = self._peers.exchange([own.origin.serves if own else [], is_local])
        offers: list[Sequence[int]] = [serves for serves, _ in answers]
        # A backup is read only where no host's memory will do.
        in_memory: list[Sequence[int]] = [serves if is_in_memory else [] for serves, is_in_memory in answers]
        source = "memory" if can_serve_all(in_memory, self._ranks) else "storage"
        offers = in_memory if source == "memory" else offers
        if not can_serve_all(offers, self._ranks):
            return None
        lacking = sum(need not in offer for need, offer in zip(self._ranks, offers, strict=True))
        own = own if offers[self._peers.index] else None
        received = (
            self._peers.hand_on(_packed(own) if own else None, offers, self._ranks) if lacking else None
        )
        if own and rank in own.origin.serves:
            local.keep_only(key[0] if is_local else None)
            if not is_local:
                copy_files(own, local.restored)
            local.note_restored(own.origin)
        else:
            assert received is not None
            local.keep_only(None)
            local.note_restored(_unpack(received, local.restored))
        return f"{source}, which {lacking} of {len(offers)} hosts get from a peer" if lacking else source

    def _say(self, outcome: str, passed_over: Sequence[int]) -> None:
        """A kill in the middle of a save leaves the newest step unfinished, which is worth no warning."""
        if self._request.rank == 0:
            if passed_over:
                outcome += f": step {passed_over[0]} is stale, damaged or lacks the part of a host"
                events.warn(events.CHECKPOINT_PASSED_OVER, outcome)
            print(f"tpusystem: the replicator {outcome}.", file=sys.stderr, flush=True)


def _packed(copy: StepCopy) -> Bytes:
    buffer = io.BytesIO()
    headers = {"origin": wire.encode(copy.origin).decode()}
    with tarfile.open(fileobj=buffer, mode="w", pax_headers=headers, dereference=True) as archive:
        for name in copy.origin.sizes:
            archive.add(copy.folder / name, name)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def _unpack(data: Bytes, to: Path) -> Origin:
    with tarfile.open(fileobj=io.BytesIO(data.data)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(to)
        return wire.decode(Origin, json.loads(archive.pax_headers["origin"]))
