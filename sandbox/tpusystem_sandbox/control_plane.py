"""How the real etcd, API server, controller manager and scheduler are started."""

import base64
import json

from tpusystem_sandbox.folder import SandboxFolder, write_atomically
from tpusystem_sandbox.network import API_PORT, ETCD_PEER_PORT, ETCD_PORT
from tpusystem_sandbox.pki import ADMIN, API_SERVER, SERVER


def etcd(folder: SandboxFolder) -> list[str]:
    pki, host = folder.pki, folder.network.host
    clients, peers = f"https://{host}:{ETCD_PORT}", f"https://{host}:{ETCD_PEER_PORT}"
    tls = [
        "client-cert-auth",
        f"trusted-ca-file={pki}/ca.crt",
        f"cert-file={pki}/{SERVER}.crt",
        f"key-file={pki}/{SERVER}.key",
    ]
    return [
        f"{folder.tools}/etcd",
        f"--data-dir={folder.etcd}",
        "--unsafe-no-fsync",
        # A lone member elects itself after one timeout.
        "--heartbeat-interval=20",
        "--election-timeout=100",
        "--logger=zap",
        "--log-level=error",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
    ]


def api_server(folder: SandboxFolder) -> list[str]:
    pki, network = folder.pki, folder.network
    return [
        f"{folder.tools}/kube-apiserver",
        f"--bind-address={network.host}",
        f"--advertise-address={network.host}",
        f"--secure-port={API_PORT}",
        f"--tls-cert-file={pki}/{SERVER}.crt",
        f"--tls-private-key-file={pki}/{SERVER}.key",
        f"--client-ca-file={pki}/ca.crt",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        f"--etcd-servers=https://{network.host}:{ETCD_PORT}",
        f"--etcd-cafile={pki}/ca.crt",
        f"--etcd-certfile={pki}/{API_SERVER}.crt",
        f"--etcd-keyfile={pki}/{API_SERVER}.key",
        f"--kubelet-certificate-authority={pki}/ca.crt",
        f"--kubelet-client-certificate={pki}/{API_SERVER}.crt",
        f"--kubelet-client-key={pki}/{API_SERVER}.key",
        # Every node gives the one kubelet's address as its external one.
        "--kubelet-preferred-address-types=ExternalIP",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        f"--service-account-key-file={pki}/service-accounts.key",
        f"--service-account-signing-key-file={pki}/service-accounts.key",
        f"--service-cluster-ip-range={network.services}",
        # Otherwise exec would reach the kubelet as SPDY.
        "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
        # Endpoints may not hold loopback addresses.
        "--endpoint-reconciler-type=none",
        # Nodes are created Ready. This plugin would taint each, and a controller would untaint them one by
        # one.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]


def controller_manager(folder: SandboxFolder) -> list[str]:
    return [
        f"{folder.tools}/kube-controller-manager",
        *_as_only_instance(folder),
        f"--root-ca-file={folder.pki}/ca.crt",
        f"--service-account-private-key-file={folder.pki}/service-accounts.key",
        "--controllers=*,-endpoints-controller,-endpointslice-controller,-ttl-controller",
        # Its default is a folder under /usr, which it would create.
        f"--flex-volume-plugin-dir={folder.cache}/flex-volumes",
        # Nodes send no heartbeats: thousands then cost nothing, and a busy machine loses none by accident.
        "--node-monitor-grace-period=87600h",
        "--node-startup-grace-period=87600h",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]


def scheduler(folder: SandboxFolder) -> list[str]:
    return [f"{folder.tools}/kube-scheduler", *_as_only_instance(folder)]


def _as_only_instance(folder: SandboxFolder) -> list[str]:
    return [f"--kubeconfig={folder.kubeconfig}", "--leader-elect=false", "--secure-port=0"]


def write_kubeconfig(folder: SandboxFolder) -> None:
    def embed(name: str) -> str:
        return base64.b64encode((folder.pki / name).read_bytes()).decode()

    name = "tpusystem-sandbox"
    cluster = {"server": folder.network.api_url, "certificate-authority-data": embed("ca.crt")}
    user = {"client-certificate-data": embed(f"{ADMIN}.crt"), "client-key-data": embed(f"{ADMIN}.key")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
        "current-context": name,
    }
    write_atomically(folder.kubeconfig, json.dumps(config, indent=2).encode(), 0o600)
