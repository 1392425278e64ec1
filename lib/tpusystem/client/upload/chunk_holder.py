"""The empty ConfigMap that owns a system's chunks of code.

Its own owners are the system and the runs with code, so the garbage collector spares the chunks while any
of those exists, and a new run costs one patch however many chunks it has. An object cannot list thousands
of owners, so older runs own it in batches, each through one more empty ConfigMap.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tpusystem.client.errors import Conflict, NotFound
from tpusystem.client.kube.kinds import CONFIG_MAPS
from tpusystem.client.kube.ownership import owned_by, owner_uids
from tpusystem.client.kube.server import Resource, Server
from tpusystem.model import labels

HOLDER_OF = "tpusystem.dev/holder-of"
BATCH_OF = "tpusystem.dev/batch-of"
MOST_OWNERS = 200


class ChunkHolder:
    def __init__(self, server: Server, namespace: str, system: str) -> None:
        self._server = server
        self._namespace = namespace
        self._system = system
        # The hash keeps it from taking the name of a ConfigMap of the user's.
        self._name = labels.chunk_name(system, f"holder-{labels.digest(system)}")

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
        if "deletionTimestamp" in holder["metadata"]:
            raise Conflict(
                f"ConfigMap {self._name}, which owns the code of {self._system}, is being deleted. "
                "Try again once it is gone."
            )
        return holder

    def hold_for_all(self, systems: Sequence[Resource], runs: Sequence[Resource]) -> None:
        """Makes the systems and runs own the holder. If there are too many runs, they own it in batches."""
        holder = self.hold_for(systems[:MOST_OWNERS])
        owners, batched = owner_uids(holder), self._in_batches(holder)
        loose = [run for run in runs if run["metadata"]["uid"] not in batched]
        batches, released = [], set[str]()
        while len(loose) > MOST_OWNERS:
            batches.append(self._batch(loose[:MOST_OWNERS]))
            released |= owner_uids(batches[-1])
            del loose[:MOST_OWNERS]
        if added := [*batches, *(run for run in loose if run["metadata"]["uid"] not in owners)]:
            self.hold_for(added, released & owners)

    def _in_batches(self, holder: Resource) -> set[str]:
        """Returns the UIDs of the runs that own the holder through a batch."""
        references = holder["metadata"].get("ownerReferences", ())
        if not (
            batches := {reference["uid"] for reference in references if reference["kind"] == "ConfigMap"}
        ):
            return set()
        selector = f"{BATCH_OF}={labels.shorten(self._system)}"
        found = self._server.items(CONFIG_MAPS.path(self._namespace), True, labelSelector=selector)
        return {uid for batch in found if batch["metadata"]["uid"] in batches for uid in owner_uids(batch)}

    def _batch(self, runs: Sequence[Resource]) -> Resource:
        metadata = {
            "generateName": labels.chunk_name(self._system, "runs-"),
            "labels": {BATCH_OF: labels.shorten(self._system)},
            "ownerReferences": [reference for run in runs for reference in owned_by(run)],
        }
        return self._server.create(CONFIG_MAPS.path(self._namespace), {"metadata": metadata})
