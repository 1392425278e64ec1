"""What a pod needs to know of the cluster and the node where it runs."""

from dataclasses import dataclass

from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.kubelet.api import Api
from tpusystem_sandbox.kubelet.chips import NodeChips
from tpusystem_sandbox.kubelet.image import Images
from tpusystem_sandbox.kubelet.outside import Outside
from tpusystem_sandbox.kubelet.services import Services
from tpusystem_sandbox.network import Addresses


@dataclass(frozen=True)
class ClusterContext:
    api: Api
    folder: SandboxFolder
    images: Images
    services: Services
    pod_addresses: Addresses
    outside: Outside
    metadata_server: str


@dataclass(frozen=True)
class Site:
    cluster: ClusterContext
    node: str
    address: str
    chips: NodeChips | None
