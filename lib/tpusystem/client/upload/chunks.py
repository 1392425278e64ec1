"""The chunks of code that the cluster holds for one system, or for all runs with a selector, in ConfigMaps.

A chunk stays for as long as any run names it, finished or not, so that the run can be repeated.
Clients submit runs and collect garbage at the same time, with no lock:

- To submit, a client reserves its chunks, then sends the missing ones and unmarks the marked ones, then
  creates the run, and only then drops the reservation.
- To collect, a client marks chunks, then reads the reservations and after them the runs, and deletes what
  none of them needs, if it is unchanged since it was marked.

So a collector either sees the reservation or its run, or marked before the submitter looked. In that
case the submitter finds the chunk gone and sends it, or unmarks it, which makes the deletion fail.
"""

import base64
import math
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

from tpusystem.api.common import unix_time
from tpusystem.client.errors import ClusterError, Conflict, NotFound
from tpusystem.client.kube.kinds import CONFIG_MAPS
from tpusystem.client.kube.ownership import owned_by, owner_uids
from tpusystem.client.kube.run_listing import place_in_queue, runs_with_code_in
from tpusystem.client.kube.server import PARALLEL_REQUESTS, Resource, Server
from tpusystem.client.upload.chunk_holder import MOST_OWNERS, ChunkHolder
from tpusystem.model import labels
from tpusystem.model.archive import CHUNK_KEY, Archive, digest_of, listed_in

UPLOAD_SECONDS = 300
"""A younger chunk may belong to an upload by an older client, which makes no reservation."""
RESERVATION_SECONDS = 24 * 3600
"""An older reservation was left by a client that died."""

MOST_STORED_BYTES = 512 << 20
"""The whole cluster has a few GiB for all of its objects."""

RESERVATION_FOR = "tpusystem.dev/reservation-for"
_MARK = "tpusystem.dev/unused"
_DIGESTS_KEY = "digests"
_BYTES = "tpusystem.dev/bytes"
_ARCHIVES_PER_COLLECTION = 32

_Result = TypeVar("_Result")


class ChunkStore:
    def __init__(self, server: Server, namespace: str, system: str) -> None:
        self._server = server
        self._namespace = namespace
        self._system = system
        self._holder = ChunkHolder(server, namespace, system)
        self._written: str | None = None
        self._indexes: dict[str, list[str]] = {}

    @contextmanager
    def reserved(self, archive: Archive, *systems: Resource) -> Iterator[int]:
        """Uploads, and yields the bytes sent. No client deletes the chunks during the block."""
        holder = self._holder.hold_for(systems[:MOST_OWNERS])
        metadata = {
            "generateName": self._name("upload-"),
            "labels": {RESERVATION_FOR: labels.shorten(self._system)},
            "ownerReferences": owned_by(holder),
        }
        content = {"metadata": metadata, "data": {_DIGESTS_KEY: "\n".join(archive.chunks)}}
        reservation = self._server.create(self._path(), content)
        self._written = reservation["metadata"]["resourceVersion"]
        try:
            yield self._complete(archive, holder, self._make_room_for(archive))
        finally:
            with suppress(ClusterError):  # If this fails, the reservation expires.
                self._server.delete(self._path(reservation["metadata"]["name"]))

    def upload(self, archive: Archive, owner: Resource) -> int:
        """Sends the chunks that are missing, and returns how many bytes that took.

        They outlast the system for as long as `owner` exists. Only a run keeps them from `collect_garbage`.
        """
        holder = self._holder.hold_for([owner])
        self._written = holder["metadata"]["resourceVersion"]
        return self._complete(archive, holder, self._stored())

    def read(self, archive: str) -> Archive | None:
        """Returns None if any of the archive's chunks is gone."""
        chunks = _in_parallel(self._content, {archive, *self._listed_in(archive)})
        found = {digest: chunk for digest, chunk in chunks.items() if digest_of(chunk) == digest}
        return Archive(archive, found) if len(found) == len(chunks) else None

    def update_owners(self, *systems: Resource) -> None:
        """Makes the systems and all runs with code own the chunks."""
        runs = runs_with_code_in(self._server, self._namespace, self._system)
        self._holder.hold_for_all(systems, sorted(runs, key=place_in_queue))

    def collect_garbage(self, now: float, keep: Archive | None = None) -> None:
        """Deletes the chunks that no run, upload or `keep` needs. `now` is by the API server's clock."""
        old = {name for name, chunk in self._stored().items() if _age(chunk, now) > UPLOAD_SECONDS}
        old -= set(map(self._name, keep.chunks if keep else ()))
        # Collecting reads every archive's index, so with many archives only some submits do it.
        if old and random.random() * len(self._archives()) < _ARCHIVES_PER_COLLECTION:
            self._delete_unneeded(old, now)

    def _name(self, digest: str) -> str:
        return labels.chunk_name(self._system, digest)

    def _path(self, name: str | None = None) -> str:
        return CONFIG_MAPS.path(self._namespace, name)

    def _selector(self, label: str) -> str:
        return f"{label}={labels.shorten(self._system)}"

    def _stored(self) -> dict[str, Resource]:
        """Lists from the API server's cache, as of our last write. etcd would send every chunk whole."""
        query = {"labelSelector": self._selector(labels.CHUNK_OF)}
        if self._written:
            query |= {"resourceVersion": self._written, "resourceVersionMatch": "NotOlderThan"}
        found = self._server.items(self._path(), True, **query)
        return {chunk["metadata"]["name"]: chunk for chunk in found}

    def _make_room_for(self, archive: Archive) -> dict[str, Resource]:
        def is_full(stored: dict[str, Resource]) -> bool:
            is_new = self._name(archive.name) not in stored
            return is_new and sum(map(_size, stored.values())) > MOST_STORED_BYTES

        if is_full(stored := self._stored()):
            self._delete_unneeded(set(stored), now=-math.inf)
            if is_full(stored := self._stored()):
                raise Conflict(
                    f"The runs of {self._system} hold over {MOST_STORED_BYTES >> 20} MiB of code, as each "
                    "keeps its own until it is deleted. Delete some with `kubectl delete tpurun NAME`, give "
                    "new ones a shorter --ttl, and leave large files that change out with --exclude."
                )
        return stored

    def _complete(self, archive: Archive, holder: Resource, stored: dict[str, Resource]) -> int:
        wanted = {self._name(digest): digest for digest in archive.chunks}
        marked = {name for name, chunk in stored.items() if _MARK in chunk["metadata"].get("annotations", ())}
        # Older clients give chunks to the system, and those of an earlier holder are about to be collected.
        foreign = {name for name, chunk in stored.items() if owner_uids(chunk) != {holder["metadata"]["uid"]}}

        def secure(name: str) -> int:
            if name in stored and self._adopt(name, holder):
                return 0
            return self._send(name, archive.chunks[wanted[name]], holder) if name in wanted else 0

        missing = wanted.keys() - stored.keys()
        return sum(_in_parallel(secure, missing | foreign | (marked & wanted.keys())).values())

    def _metadata(self, holder: Resource) -> Resource:
        return {
            "labels": {labels.CHUNK_OF: labels.shorten(self._system)},
            "ownerReferences": owned_by(holder),
        }

    def _adopt(self, name: str, holder: Resource) -> bool:
        """Gives the chunk to the holder and unmarks it. Returns False if it is gone."""
        return self._patch(name, {**self._metadata(holder), "annotations": {_MARK: None}}) is not None

    def _send(self, name: str, content: bytes, holder: Resource) -> int:
        resource = {
            "metadata": {"name": name, "annotations": {_BYTES: str(len(content))}, **self._metadata(holder)},
            "immutable": True,
            "binaryData": {CHUNK_KEY: base64.b64encode(content).decode()},
        }
        while True:
            with suppress(Conflict):
                self._server.create(self._path(), resource)
                return len(content)
            if self._adopt(name, holder):
                return len(content)

    def _patch(self, name: str, metadata: Resource) -> str | None:
        """Returns the chunk's new version, or None if it is gone."""
        with suppress(NotFound):
            chunk = self._server.patch(self._path(name), {"metadata": metadata}, metadata_only=True)
            return str(chunk["metadata"]["resourceVersion"])
        return None

    def _delete_unneeded(self, candidates: set[str], now: float) -> None:
        # This first check is only a shortcut: it avoids marking the chunks that runs are known to need.
        if not candidates or not (spare := candidates - self._needed(now)):
            return
        versions = _in_parallel(lambda name: self._patch(name, {"annotations": {_MARK: "true"}}), spare)

        def delete(name: str) -> None:
            if version := versions[name]:
                with suppress(Conflict):
                    self._server.delete(self._path(name), version)

        _in_parallel(delete, spare - self._needed(now))

    def _needed(self, now: float) -> set[str]:
        digests = []
        for reservation in self._server.items(self._path(), labelSelector=self._selector(RESERVATION_FOR)):
            if _age(reservation, now) > RESERVATION_SECONDS:
                self._server.delete(self._path(reservation["metadata"]["name"]))
            else:
                digests += reservation.get("data", {}).get(_DIGESTS_KEY, "").split()
        return set(map(self._name, digests)) | self._names_in(self._archives())

    def _archives(self) -> set[str]:
        return {
            run["spec"]["archive"] for run in runs_with_code_in(self._server, self._namespace, self._system)
        }

    def _names_in(self, archives: set[str]) -> set[str]:
        # An index never changes, but one that was missing may have been sent since.
        self._indexes |= _in_parallel(
            self._listed_in, {one for one in archives if not self._indexes.get(one)}
        )
        return {self._name(digest) for archive in archives for digest in (archive, *self._indexes[archive])}

    def _listed_in(self, archive: str) -> list[str]:
        """Returns no digests if the run names a chunk that is not an index."""
        with suppress(UnicodeDecodeError):
            return listed_in(self._content(archive))
        return []

    def _content(self, digest: str) -> bytes:
        chunk = self._server.find(self._path(self._name(digest))) or {}
        return base64.b64decode(chunk.get("binaryData", {}).get(CHUNK_KEY, ""))


def _age(resource: Resource, now: float) -> float:
    return float(now - unix_time(resource["metadata"]["creationTimestamp"]))


def _size(chunk: Resource) -> int:
    noted = chunk["metadata"].get("annotations", {}).get(_BYTES, "")
    return int(noted) if noted.isdecimal() else 0


def _in_parallel(action: Callable[[str], _Result], names: set[str]) -> dict[str, _Result]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        return dict(zip(names, threads.map(action, names), strict=True))
