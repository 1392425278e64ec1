"""GKE's `Slice`. It has no namespace, so no system can own it. It names its system, and is swept."""

from tpusystem.api.common import Json, Metadata
from tpusystem.api.system_status import DynamicSlice
from tpusystem.model import cubes, labels
from tpusystem_operator.facts import Owner

_SYSTEM_UID = "tpusystem.dev/system-uid"
_NAMESPACE = "tpusystem.dev/namespace"


def for_system(system: Metadata, topology: str, wanted: DynamicSlice) -> Json:
    marks = {
        labels.SYSTEM: labels.shorten(system.name),
        _NAMESPACE: system.namespace,
        _SYSTEM_UID: system.uid,
    }
    return {
        "apiVersion": cubes.API_VERSION,
        "kind": "Slice",
        "metadata": {"name": wanted.name, "labels": marks},
        "spec": {"type": cubes.GENERATION, "topology": topology, "partitionIds": list(wanted.partitions)},
    }


def owner_in(metadata: Json) -> Owner | None:
    marks = metadata.get("labels", {})
    return Owner(marks[_NAMESPACE], marks[_SYSTEM_UID]) if marks.keys() >= {_NAMESPACE, _SYSTEM_UID} else None
