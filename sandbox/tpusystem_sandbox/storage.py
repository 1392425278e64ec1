"""The storage that every sandbox starts with: a class, a driver for buckets, and a claim in `default`."""

from typing import Any

from tpusystem.api import buckets
from tpusystem.api.storage import SHARED, SIMULATED
from tpusystem.model.labels import RUNS_CLAIM

CLASS = "sandbox"
PROVISIONER = "sandbox.tpusystem.dev/folders"


def providers() -> list[dict[str, Any]]:
    simulated = {SIMULATED: "true"}
    is_default = {"storageclass.kubernetes.io/is-default-class": "true"}
    storage_class = {
        "kind": "StorageClass",
        "metadata": {"name": CLASS, "annotations": simulated | is_default},
        "provisioner": PROVISIONER,
    }
    driver = {
        "kind": "CSIDriver",
        "metadata": {"name": buckets.DRIVER, "annotations": simulated},
        "spec": {"attachRequired": False, "volumeLifecycleModes": ["Persistent", "Ephemeral"]},
    }
    return [{"apiVersion": "storage.k8s.io/v1", **one} for one in (storage_class, driver)]


def claim(namespace: str) -> dict[str, Any]:
    """Nothing holds it to its size."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": RUNS_CLAIM, "namespace": namespace},
        "spec": {
            "accessModes": [SHARED],
            "storageClassName": CLASS,
            "resources": {"requests": {"storage": "1Ti"}},
        },
    }
