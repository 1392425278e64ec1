"""Gives a namespace its storage: the claim `tpusystem-runs`, on a bucket or from a storage class."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from tpusystem.api import buckets
from tpusystem.api.buckets import Bucket
from tpusystem.api.storage import SHARED, SIMULATED, flaw_of_claim, is_bound
from tpusystem.client.errors import ClusterError, Conflict, Forbidden, NotFound, WaitTimeout
from tpusystem.client.kube.kinds import (
    CLAIMS,
    CSI_DRIVERS,
    EVENTS,
    PODS,
    STORAGE_CLASSES,
    VOLUMES,
    ResourceKind,
)
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems.waiting import Progress
from tpusystem.model import labels
from tpusystem.model.errors import InvalidSpec, listed, quoted
from tpusystem.model.labels import RUNS_CLAIM

_BUCKET = "tpusystem.dev/bucket"
# Kubernetes wants a size, which means nothing to a bucket.
_NOMINAL_SIZE = "1Ti"
_DISK_PROVISIONERS = (
    "pd.csi.storage.gke.io",
    "kubernetes.io/gce-pd",
    "ebs.csi.aws.com",
    "disk.csi.azure.com",
)
_SIZE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?[MGTP]i?")
_POLL_SECONDS = 0.5
_OPEN_TO_ALL = "ls -ld /runs | grep -q '^d......rw[xt]' || chmod 1777 /runs"


def for_bucket(namespace: str, bucket: Bucket) -> tuple[Resource, Resource]:
    """Returns a volume for the bucket, and the claim on that volume."""
    key = labels.digest(f"{namespace}/{bucket}")
    name = f"{RUNS_CLAIM}-{namespace}-{key}"
    spec = {
        "accessModes": [SHARED],
        "capacity": {"storage": _NOMINAL_SIZE},
        "storageClassName": "",
        "persistentVolumeReclaimPolicy": "Retain",
        "claimRef": {"namespace": namespace, "name": RUNS_CLAIM},
        "mountOptions": bucket.mount_options,
        "csi": {
            "driver": buckets.DRIVER,
            # A kubelet treats equal handles as one volume, and a pod may also mount this bucket elsewhere.
            "volumeHandle": f"{bucket.name}:{key}",
            # Without it, a pod with hostNetwork would act as its node's account.
            "volumeAttributes": {buckets.POD_ACCOUNT: "true"},
        },
    }
    claim = for_class(namespace, "", _NOMINAL_SIZE)
    claim["metadata"]["annotations"] = {buckets.SIDECAR: "true", _BUCKET: str(bucket)}
    claim["spec"]["volumeName"] = name
    return {"apiVersion": "v1", "kind": VOLUMES.name, "metadata": {"name": name}, "spec": spec}, claim


def for_class(namespace: str, storage_class: str, size: str) -> Resource:
    resources = {"requests": {"storage": size}}
    return {
        "apiVersion": "v1",
        "kind": CLAIMS.name,
        "metadata": {"name": RUNS_CLAIM, "namespace": namespace},
        "spec": {"accessModes": [SHARED], "storageClassName": storage_class, "resources": resources},
    }


def check_volume_size(size: str) -> str:
    if _SIZE.fullmatch(size) and _bytes_in(size):
        return size
    raise InvalidSpec(f"{quoted(size)} is not a size for a volume. Write it as 100Gi or 1Ti.")


def describe_volume(claim: Resource) -> str:
    spec = claim["spec"]
    if bucket := claim["metadata"].get("annotations", {}).get(_BUCKET):
        return str(bucket)
    if name := spec.get("storageClassName"):
        return f"{spec['resources']['requests']['storage']} of the storage class {name}"
    return f"the volume {spec.get('volumeName', 'that Kubernetes has yet to choose')}"


def is_simulated(provider: Resource) -> bool:
    return SIMULATED in provider.get("metadata", {}).get("annotations", {})


class StorageSetup:
    """Each step can be repeated, so a command that failed or was interrupted is simply given again."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace
        self._path = CLAIMS.path(namespace, RUNS_CLAIM)

    def bucket_driver(self) -> Resource:
        """Returns an empty resource for a user who may not read it."""
        driver = self._look_up(CSI_DRIVERS, buckets.DRIVER)
        if driver is None:
            raise NotFound(
                "This cluster has no Cloud Storage FUSE driver. On GKE, add it with `gcloud container "
                "clusters update CLUSTER --update-addons GcsFuseCsiDriver=ENABLED`. "
                "Elsewhere, use --storage-class."
            )
        return driver

    def storage_class(self, name: str) -> Resource:
        """Returns an empty resource for a user who may not read it."""
        found = self._look_up(STORAGE_CLASSES, name)
        if found is None:
            classes = self._server.items(STORAGE_CLASSES.path())
            names = [one["metadata"]["name"] for one in classes if not _makes_disks(one)]
            hint = f"Choose from {listed(names, 'or')}" if names else "Add one for a shared file system"
            raise NotFound(f"There is no storage class {name}. {hint}, or use --bucket.")
        if _makes_disks(found):
            raise InvalidSpec(
                f"The storage class {name} makes disks, which only one host can write to. "
                "Choose a shared file system, such as Filestore's standard-rwx, or use --bucket."
            )
        return found

    def create(self, claim: Resource, volume: Resource | None = None) -> None:
        if existing := self._server.find(self._path):
            if flaw := flaw_of_claim(existing):
                raise Conflict(flaw)
            if _identity(existing) != _identity(claim):
                raise Conflict(
                    f"The namespace {self._namespace} already keeps its runs on {describe_volume(existing)}. "
                    f"To change that, fetch what you need, shut its systems down, and run `{self._deletion}`."
                )
        # The volume is created first, because new pods would wait for a claim that has none.
        if volume and not (existing and is_bound(existing)):
            self._provide(volume)
        try:
            if not existing:
                self._server.create(CLAIMS.path(self._namespace), claim)
        except (Forbidden, NotFound):
            if volume:
                self._server.delete(VOLUMES.path(name=volume["metadata"]["name"]))
            raise

    def wait_until_bound(self, timeout: float, progress: Progress) -> None:
        self._wait(lambda: is_bound(self._server.get(self._path)), [self._path], timeout, progress)

    def open_to_all_users(self, image: str, timeout: float, progress: Progress) -> None:
        """A new file system belongs to root, and most drivers of shared ones ignore `fsGroup`.

        The pod is also what makes many classes create their volume.
        """
        advice = "Unless the volume's top folder is writable for all users, runs will fail."
        try:
            name = self._server.create(PODS.path(self._namespace), _opening_pod(image))["metadata"]["name"]
        except Forbidden as error:
            raise Forbidden(f"The claim was made, but no pod could prepare it. {advice} {error}") from None
        path = PODS.path(self._namespace, name)

        def has_ended() -> bool:
            status = self._server.get(path)["status"]
            if status["phase"] == "Failed":
                ends = (one["state"].get("terminated", {}) for one in status.get("containerStatuses", ()))
                said = " ".join(" ".join(one.get("message", "") for one in (status, *ends)).split())
                raise ClusterError(f"The claim was made, but preparing it failed: {said}. {advice}")
            return bool(status["phase"] == "Succeeded")

        try:
            self._wait(has_ended, [self._path, path], timeout, progress)
        finally:
            with suppress(ClusterError):
                self._server.delete(path)

    @property
    def _deletion(self) -> str:
        return f"kubectl delete pvc {RUNS_CLAIM} -n {self._namespace}"

    def _look_up(self, kind: ResourceKind, name: str) -> Resource | None:
        with suppress(Forbidden):
            return self._server.find(kind.path(name=name))
        return {}

    def _provide(self, volume: Resource) -> None:
        try:
            self._server.create(VOLUMES.path(), volume)
        except Conflict:
            # The volume still refers to a deleted claim, and binds to no other until that is cleared.
            change = {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}}
            self._server.patch(VOLUMES.path(name=volume["metadata"]["name"]), change)
        except Forbidden:
            raise Forbidden(
                "A bucket needs a PersistentVolume, which you may not create. "
                "Add --dry-run, and ask the cluster's owner to apply what it prints."
            ) from None

    def _wait(
        self, is_done: Callable[[], bool], paths: list[str], timeout: float, progress: Progress
    ) -> None:
        deadline, said = time.monotonic() + timeout, None
        uids = [self._server.get(path)["metadata"]["uid"] for path in paths]
        while not is_done():
            news = self._latest_warning(uids)
            if time.monotonic() > deadline:
                raise WaitTimeout(
                    f"The claim {RUNS_CLAIM} was not ready after {timeout:g} s.{news} New pods wait for it. "
                    f"Give this command again to go on waiting, or undo it with `{self._deletion}`."
                )
            if news != said:
                said = news
                progress(f"Waiting for the volume.{news}")
            time.sleep(_POLL_SECONDS)

    def _latest_warning(self, uids: list[str]) -> str:
        events: list[Resource] = []
        with suppress(Forbidden):
            for uid in uids:
                about = f"type=Warning,involvedObject.uid={uid}"
                events += self._server.items(EVENTS.path(self._namespace), fieldSelector=about)
        if not events:
            return ""
        latest = max(events, key=lambda one: one.get("lastTimestamp") or one["metadata"]["creationTimestamp"])
        return f" Kubernetes says: {' '.join(latest.get('message', '').split()).rstrip('.')}."


def _bytes_in(size: str) -> Decimal:
    # The library takes long to import, and `--help` loads this module.
    from kubernetes.utils.quantity import parse_quantity

    return Decimal(parse_quantity(size))


def _makes_disks(storage_class: Resource) -> bool:
    return storage_class.get("provisioner") in _DISK_PROVISIONERS


def _identity(claim: Resource) -> object:
    spec = claim["spec"]
    if name := spec.get("storageClassName"):
        return name, _bytes_in(spec["resources"]["requests"]["storage"])
    return spec.get("volumeName")


def _opening_pod(image: str) -> Resource:
    resources = {"cpu": "100m", "memory": "64Mi"}
    container = {
        "name": "prepare",
        "image": image,
        "command": ["sh", "-c", _OPEN_TO_ALL],
        "volumeMounts": [{"name": "runs", "mountPath": "/runs"}],
        "resources": {"requests": resources, "limits": resources},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"runAsUser": 0, "allowPrivilegeEscalation": False},
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "runs", "persistentVolumeClaim": {"claimName": RUNS_CLAIM}}],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
    }
    return {"metadata": {"generateName": f"{RUNS_CLAIM}-prepare-"}, "spec": spec}
