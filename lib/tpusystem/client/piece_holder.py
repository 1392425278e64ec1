"""The empty ConfigMap that owns a system's pieces of code.

Its own owners are the system and the runs with code, so the garbage collector spares the pieces while any
of those exists, and a new run costs one patch however many pieces it has.
"""

from collections.abc import Iterable
from contextlib import suppress

from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kinds import CONFIG_MAPS
from tpusystem.client.ownership import owned_by, owner_uids
from tpusystem.client.server import Resource, Server
from tpusystem.model import labels

HOLDER_OF = "tpusystem.dev/holder-of"


class PieceHolder:
    def __init__(self, server: Server, namespace: str, system: str) -> None:
        self._server = server
        self._namespace = namespace
        self._system = system
        self.owners: set[str] | None = None
        """Their UIDs, as they were after the latest change from here."""
        # The hash keeps it from taking the name of a ConfigMap of the user's.
        self._name = labels.piece_name(system, f"holder-{labels.digest(system)}")

    def hold_for(self, owners: Iterable[Resource], release: Iterable[str] = ()) -> Resource:
        """Adds `owners`, drops those whose UIDs are in `release`, and returns the holder, made if absent."""
        added = [reference for owner in owners for reference in owned_by(owner)]
        dropped = [{"$patch": "delete", "uid": uid} for uid in release]
        change = {"metadata": {"ownerReferences": [*added, *dropped]}}
        metadata = {
            "name": self._name,
            "labels": {HOLDER_OF: labels.shorten(self._system)},
            "ownerReferences": added,
        }
        while True:
            with suppress(NotFound):
                # A strategic merge goes by UID, so that clients never undo each other's changes.
                holder = self._server.patch(
                    CONFIG_MAPS.path(self._namespace, self._name), change, strategic=True
                )
                break
            with suppress(Conflict):
                holder = self._server.create(CONFIG_MAPS.path(self._namespace), {"metadata": metadata})
                break
        self.owners = owner_uids(holder)
        if "deletionTimestamp" in holder["metadata"]:
            raise Conflict(
                f"ConfigMap {self._name}, which owns the code of {self._system}, is being deleted. "
                "Try again once it is gone."
            )
        return holder
