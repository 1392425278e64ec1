"""The kinds that the operator reads and writes, and their paths."""

from dataclasses import dataclass
from urllib.parse import quote

from tpusystem.api import common, run, suspect, system
from tpusystem.model import cubes, labels
from tpusystem_operator import kueue


@dataclass(frozen=True)
class ApiResource:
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


SYSTEMS = ApiResource(common.API_VERSION, system.PLURAL)
RUNS = ApiResource(common.API_VERSION, run.PLURAL)
SUSPECTS = ApiResource(common.API_VERSION, suspect.PLURAL, namespaced=False)
SLICES = ApiResource(cubes.API_VERSION, "slices", namespaced=False)
PODS = ApiResource("v1", "pods")
NODES = ApiResource("v1", "nodes", namespaced=False)
CONFIG_MAPS = ApiResource("v1", "configmaps")
RUNS_CLAIMS = ApiResource("v1", "persistentvolumeclaims", only=labels.RUNS_CLAIM)
SERVICES = ApiResource("v1", "services")
SECRETS = ApiResource("v1", "secrets")
EVENTS = ApiResource("v1", "events")
NETWORK_POLICIES = ApiResource("networking.k8s.io/v1", "networkpolicies")
LEASES = ApiResource("coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = ApiResource("authentication.k8s.io/v1", "tokenreviews", namespaced=False)
WORKLOADS = [ApiResource(version, "workloads") for version in kueue.WORKLOAD_VERSIONS]
