"""The kinds of resource that the client reads or writes, and their places in the API."""

import re
from dataclasses import dataclass

from tpusystem.api import run, suspect, system
from tpusystem.api.common import API_VERSION
from tpusystem.model.errors import InvalidSpec, quoted

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LONGEST_NAME = 253


def check_name(name: str) -> str:
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise InvalidSpec(
            f"{quoted(name)} is not a valid name. Use up to {_LONGEST_NAME} lower-case letters, digits, "
            "`-` and `.`, starting and ending with a letter or digit."
        )
    return name


@dataclass(frozen=True)
class ResourceKind:
    api_version: str
    name: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        """Without a namespace, the path covers the whole cluster."""
        root = "/apis" if self.group else "/api"
        scope = "" if namespace is None else f"/namespaces/{check_name(namespace)}"
        item = "" if name is None else f"/{check_name(name)}"
        return f"{root}/{self.api_version}{scope}/{self.plural}{item}"


SYSTEMS = ResourceKind(API_VERSION, system.KIND, system.PLURAL)
RUNS = ResourceKind(API_VERSION, run.KIND, run.PLURAL)
SUSPECTS = ResourceKind(API_VERSION, suspect.KIND, suspect.PLURAL)
LOCAL_QUEUES = ResourceKind("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
CLUSTER_QUEUES = ResourceKind("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues")
ADMISSION_CHECKS = ResourceKind("kueue.x-k8s.io/v1beta2", "AdmissionCheck", "admissionchecks")
CONFIG_MAPS = ResourceKind("v1", "ConfigMap", "configmaps")
SECRETS = ResourceKind("v1", "Secret", "secrets")
EVENTS = ResourceKind("v1", "Event", "events")
NODES = ResourceKind("v1", "Node", "nodes")
PODS = ResourceKind("v1", "Pod", "pods")
CLAIMS = ResourceKind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUMES = ResourceKind("v1", "PersistentVolume", "persistentvolumes")
STORAGE_CLASSES = ResourceKind("storage.k8s.io/v1", "StorageClass", "storageclasses")
CSI_DRIVERS = ResourceKind("storage.k8s.io/v1", "CSIDriver", "csidrivers")
CRDS = ResourceKind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
DEPLOYMENTS = ResourceKind("apps/v1", "Deployment", "deployments")
LEASES = ResourceKind("coordination.k8s.io/v1", "Lease", "leases")
SELF_REVIEWS = ResourceKind("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews")
ACCESS_REVIEWS = ResourceKind(
    "authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
)
