"""The pieces of code that the cluster holds for one system, each an immutable ConfigMap."""

import base64
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tpusystem.api.common import unix_time
from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kinds import CONFIG_MAPS
from tpusystem.client.run_listing import is_finished, runs_on
from tpusystem.client.server import PARALLEL_REQUESTS, Resource, Server
from tpusystem.model import labels
from tpusystem.model.archive import PIECE_KEY, Archive, listed_in

UPLOAD_SECONDS = 300
"""A younger piece may belong to an upload whose run does not exist yet."""


def owned_by(owner: Resource) -> list[Resource]:
    """`metadata.ownerReferences` for what should go when `owner` does."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}]


class Pieces:
    def __init__(self, server: Server, namespace: str, system: str) -> None:
        self._server = server
        self._namespace = namespace
        self._system = system

    def upload(self, archive: Archive, owner: Resource) -> int:
        """Sends the pieces that are missing, and returns how many bytes that took."""
        owners = owned_by(owner)
        # The pieces of an earlier system of this name are about to be collected as garbage.
        present = {name for name, piece in self._stored().items() if piece.get("ownerReferences") == owners}
        missing = {self._name(digest): piece for digest, piece in archive.pieces.items()}
        missing = {name: piece for name, piece in missing.items() if name not in present}
        _in_parallel(lambda name: self._store(name, missing[name], owners), missing)
        return sum(map(len, missing.values()))

    def sweep(self, now: float, keep: Archive | None = None) -> None:
        """Deletes what neither `keep` nor an unfinished run needs. `now` is by the API server's clock."""
        spare = {
            name
            for name, piece in self._stored().items()
            if now - unix_time(piece["creationTimestamp"]) > UPLOAD_SECONDS
        }
        spare -= set(map(self._name, keep.pieces if keep else ()))
        if spare:
            self._delete(spare - self._needed())

    def clear(self) -> None:
        self._delete(self._stored())

    def _name(self, digest: str) -> str:
        return labels.piece_name(self._system, digest)

    def _stored(self) -> dict[str, Resource]:
        selector = f"{labels.PIECE_OF}={labels.shorten(self._system)}"
        found = self._server.items(
            CONFIG_MAPS.path(self._namespace), metadata_only=True, labelSelector=selector
        )
        return {piece["metadata"]["name"]: piece["metadata"] for piece in found}

    def _needed(self) -> set[str]:
        runs = runs_on(self._server, self._namespace, self._system)
        archives = {run["spec"].get("archive") for run in runs if not is_finished(run)}
        digests = []
        for archive in filter(None, archives):
            if index := self._server.find(CONFIG_MAPS.path(self._namespace, self._name(archive))):
                digests += [archive, *listed_in(base64.b64decode(index["binaryData"][PIECE_KEY]))]
        return set(map(self._name, digests))

    def _store(self, name: str, piece: bytes, owners: list[Resource]) -> None:
        metadata = {"labels": {labels.PIECE_OF: labels.shorten(self._system)}, "ownerReferences": owners}
        resource = {
            "metadata": {"name": name, **metadata},
            "immutable": True,
            "binaryData": {PIECE_KEY: base64.b64encode(piece).decode()},
        }
        while True:
            with suppress(Conflict):
                self._server.create(CONFIG_MAPS.path(self._namespace), resource)
                return
            with suppress(NotFound):
                self._server.patch(CONFIG_MAPS.path(self._namespace, name), {"metadata": metadata})
                return

    def _delete(self, names: Iterable[str]) -> None:
        _in_parallel(lambda name: self._server.delete(CONFIG_MAPS.path(self._namespace, name)), names)


def _in_parallel(action: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        list(threads.map(action, names))
