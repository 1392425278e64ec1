"""Turns a container's spec into the command, variables and mounts of one start."""

from pathlib import Path

from tpusystem.api.common import Json
from tpusystem.model.labels import TPU_RESOURCE
from tpusystem_sandbox.kubelet.chips import DRIVER_PATH
from tpusystem_sandbox.kubelet.environment import expand, resolve_variables
from tpusystem_sandbox.kubelet.image import HOME, Image, Mount
from tpusystem_sandbox.kubelet.process import ProcessSpec
from tpusystem_sandbox.kubelet.surroundings import Site
from tpusystem_sandbox.kubelet.volumes import Volume, emptied_libtpu_logs
from tpusystem_sandbox.network import API_PORT

# There is no cloud here, so JAX and Google's libraries must not look for its metadata server.
NO_METADATA_SERVER = {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true"}


class ContainerLauncher:
    """Each pod has one, because its containers share the volumes, the hostname and /dev/shm."""

    def __init__(self, site: Site, pod: Json) -> None:
        self.site = site
        self.pod = pod
        spec, metadata = pod["spec"], pod["metadata"]
        self.folder: Path = site.cluster.folder.pods / metadata["uid"]
        self.hosts_file = self.folder / "hosts"
        name = site.node if spec.get("hostNetwork") else spec.get("hostname") or metadata["name"]
        self.hostname: str = name[:63].rstrip("-.")
        self.volumes = {
            volume["name"]: Volume(site.cluster.api, volume, self.folder / "volumes", site.cluster.folder)
            for volume in spec.get("volumes", [])
        }
        (self.folder / "shm").mkdir(parents=True, exist_ok=True)
        self._libtpu_logs: list[Mount] = []

    def termination_file(self, container: Json) -> Path:
        return self.folder / "containers" / str(container["name"]) / "termination-log"

    async def prepare(self, container: Json, image: Image) -> ProcessSpec:
        cluster = self.site.cluster
        api_server = {
            "KUBERNETES_SERVICE_HOST": cluster.folder.network.host,
            "KUBERNETES_SERVICE_PORT": str(API_PORT),
        }
        own = await resolve_variables(cluster.api, self.pod, container, api_server)
        wants_chips = container.get("resources", {}).get("limits", {}).get(TPU_RESOURCE, "0") != "0"
        chips = self.site.chips if wants_chips else None
        variables = {
            **cluster.outside.variables,
            **image.variables,
            "HOSTNAME": self.hostname,
            **NO_METADATA_SERVER,
            # JAX asks regardless if a program has removed one of the MEGASCALE_* variables.
            "GCE_METADATA_IP": cluster.metadata_server,
        }
        variables |= (chips.variables if chips else {}) | own
        if chips:
            variables["PYTHONPATH"] = ":".join(filter(None, [variables.get("PYTHONPATH"), str(DRIVER_PATH)]))
            self._libtpu_logs = self._libtpu_logs or [
                emptied_libtpu_logs(cluster.folder.nodes / self.site.node)
            ]
        security = {**self.pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}
        user = security.get("runAsUser", 65532 if security.get("runAsNonRoot") else 0)
        group = security.get("runAsGroup", 0)
        return ProcessSpec(
            command=[expand(word, own) for word in container.get("command", []) + container.get("args", [])],
            variables=variables,
            working_dir=Path("/", container.get("workingDir", "")),
            hostname=self.hostname,
            user=user,
            group=group,
            mounts=[
                *image.mounts,
                *cluster.outside.mounts,
                *([*chips.mounts, *self._libtpu_logs] if chips else []),
                *self._system_files(container, user, group),
                *(self.volumes[each["name"]].mount(each, own) for each in container.get("volumeMounts", [])),
            ],
            read_only_root=security.get("readOnlyRootFilesystem", False),
        )

    def _system_files(self, container: Json, user: int, group: int) -> list[Mount]:
        termination = self.termination_file(container)
        termination.parent.mkdir(parents=True, exist_ok=True)
        termination.write_bytes(b"")
        servers = self.site.cluster.outside.name_servers
        settings = {
            "passwd": f"{'sandbox' if user else 'root'}:x:{user}:{group}::{HOME}:/bin/sh\n",
            "group": f"{'sandbox' if group else 'root'}:x:{group}:\n",
            "nsswitch.conf": f"passwd: files\ngroup: files\nhosts: files{' dns' if servers else ''}\n",
            "resolv.conf": "\n".join(
                [*(servers or [f"nameserver {self.site.cluster.folder.network.host}"]), ""]
            ),
        }
        for name, text in settings.items():
            termination.with_name(name).write_text(text)
        return [
            *(Mount(termination.with_name(name), Path("/etc", name)) for name in settings),
            Mount(self.hosts_file, Path("/etc/hosts")),
            Mount(self.folder / "shm", Path("/dev/shm"), read_only=False),
            Mount(termination, Path(container["terminationMessagePath"]), read_only=False),
        ]
