"""The kinds that the operator reads and writes, and their paths."""

from dataclasses import dataclass
from urllib.parse import quote

from tpusystem.api import common, run, system
from tpusystem.model import labels
from tpusystem_operator import kueue


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespaced: bool = True
    only: str = ""
    """The one name that is listed and watched, if the operator has no right to the others."""

    @property
    def field_selector(self) -> str:
        return f"metadata.name={self.only}" if self.only else ""

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}" + (
            "" if name is None else f"/{_segment(name)}"
        )


def _segment(name: str) -> str:
    # The API server unquotes a path before it splits it, so for these quoting is not enough.
    if name in ("", ".", "..") or "/" in name:
        raise ValueError(f"{name[:253]!r} is not the name of an object")
    return quote(name, safe="")


SYSTEMS = Resource(common.API_VERSION, system.PLURAL)
RUNS = Resource(common.API_VERSION, run.PLURAL)
PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes", namespaced=False)
CONFIG_MAPS = Resource("v1", "configmaps")
RUNS_CLAIMS = Resource("v1", "persistentvolumeclaims", only=labels.RUNS_CLAIM)
SECRETS = Resource("v1", "secrets")
EVENTS = Resource("v1", "events")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "networkpolicies")
LEASES = Resource("coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = Resource("authentication.k8s.io/v1", "tokenreviews", namespaced=False)
WORKLOADS = [Resource(version, "workloads") for version in kueue.WORKLOAD_VERSIONS]
