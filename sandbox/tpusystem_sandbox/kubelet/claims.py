"""Stands in for storage drivers: a claim or a bucket is a folder that pods share, and that outlasts them."""

import asyncio
from contextlib import suppress
from pathlib import Path

from tpusystem.api import buckets
from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.folder import SandboxFolder, remove_tree
from tpusystem_sandbox.kubelet.api import Api, path_of
from tpusystem_sandbox.kubelet.environment import ConfigError
from tpusystem_sandbox.kubelet.tasks import Tasks
from tpusystem_sandbox.storage import PROVISIONER

_WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
_MADE_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    """Makes and deletes the volumes of the sandbox's class. The real controller binds them."""

    def __init__(self, api: Api, folder: SandboxFolder) -> None:
        self._api = api
        self._folder = folder
        self._tasks = Tasks()

    async def run(self) -> None:
        await asyncio.gather(
            self._api.watch("persistentvolumeclaims", self._claim_changed, lambda _: None),
            self._api.watch("persistentvolumes", self._volume_changed, lambda _: None),
        )

    def _claim_changed(self, claim: Json) -> None:
        is_ours = claim["metadata"].get("annotations", {}).get(_WANTED_FROM) == PROVISIONER
        if is_ours and not claim["spec"].get("volumeName"):
            self._tasks.start(self._provision(claim))

    def _volume_changed(self, volume: Json) -> None:
        is_ours = volume["metadata"].get("annotations", {}).get(_MADE_BY) == PROVISIONER
        is_released = volume["status"].get("phase") == "Released"
        if is_ours and is_released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            self._tasks.start(self._delete(volume["metadata"]))

    async def _provision(self, claim: Json) -> None:
        metadata, wanted = claim["metadata"], claim["spec"]
        name = f"pvc-{metadata['uid']}"
        (self._folder.volumes / name).mkdir(exist_ok=True)
        spec = {
            **{key: wanted[key] for key in ("accessModes", "storageClassName", "volumeMode")},
            "capacity": wanted["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "persistentVolumeReclaimPolicy": "Delete",
            "hostPath": {"path": str(self._folder.volumes / name)},
        }
        # The volume may exist already, because a claim can change again before it is bound.
        with suppress(ApiError):
            volume = {"metadata": {"name": name, "annotations": {_MADE_BY: PROVISIONER}}, "spec": spec}
            await self._api.create("persistentvolumes", volume)

    async def _delete(self, metadata: Json) -> None:
        await asyncio.to_thread(remove_tree, self._folder.volumes / metadata["name"])
        await self._api.delete(f"persistentvolumes/{metadata['name']}", metadata["uid"])


async def shared_folder(api: Api, folder: SandboxFolder, pod: Json, volume: Json) -> Path | None:
    """Returns None for a volume that is neither a claim nor a bucket."""
    if "persistentVolumeClaim" in volume:
        name = volume["persistentVolumeClaim"]["claimName"]
        claim = await api.get(path_of("persistentvolumeclaims", pod["metadata"] | {"name": name}))
        if claim["status"].get("phase") != "Bound":
            raise ConfigError(f"PVC {name} is not bound")
        spec = (await api.get(f"persistentvolumes/{claim['spec']['volumeName']}"))["spec"]
        if on_the_node := spec.get("hostPath") or spec.get("local"):
            return Path(on_the_node["path"])
        if spec.get("csi", {}).get("driver") != buckets.DRIVER:
            return folder.volumes / str(claim["spec"]["volumeName"])
        return _in_bucket(folder, pod, spec["csi"]["volumeHandle"], spec.get("mountOptions", []))
    if volume.get("csi", {}).get("driver") == buckets.DRIVER:
        attributes = volume["csi"].get("volumeAttributes", {})
        options = attributes.get("mountOptions", "").split(",")
        return _in_bucket(folder, pod, attributes.get("bucketName", ""), options)
    return None


def _in_bucket(folder: SandboxFolder, pod: Json, handle: str, options: list[str]) -> Path:
    if pod["metadata"].get("annotations", {}).get(buckets.SIDECAR, "").lower() != "true":
        raise ConfigError(f"failed to find the sidecar container in Pod spec: {buckets.SIDECAR} is not true")
    inside = next((one.removeprefix("only-dir=") for one in options if one.startswith("only-dir=")), "")
    name = handle.partition(":")[0]
    path = Path(name, inside.strip("/"))
    if not name or path.is_absolute() or ".." in path.parts:
        raise ConfigError(f"{str(path)!r} is not a bucket, or a folder in one")
    return folder.volumes / "buckets" / path
