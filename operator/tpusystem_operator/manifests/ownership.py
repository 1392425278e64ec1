"""The metadata that ties an object to its system."""

from typing import Any

from tpusystem.api import common, system
from tpusystem.api.common import Metadata
from tpusystem.model import labels


def owned_by(owner: Metadata) -> dict[str, Any]:
    return {
        "namespace": owner.namespace,
        "labels": {labels.SYSTEM: labels.shorten(owner.name)},
        "ownerReferences": [reference_to(owner) | {"controller": True}],
    }


def reference_to(owner: Metadata) -> dict[str, Any]:
    return {"apiVersion": common.API_VERSION, "kind": system.KIND, "name": owner.name, "uid": owner.uid}


def place_labels(slice_id: int, worker_id: int) -> dict[str, str]:
    return {labels.SLICE: str(slice_id), labels.WORKER: str(worker_id)}
