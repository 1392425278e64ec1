"""The storage that every sandbox starts with: a storage class, and a driver for buckets."""

from typing import Any

from tpusystem.api import buckets
from tpusystem.api.storage import SIMULATED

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
