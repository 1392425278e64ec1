"""The baseline: an Indexed Job as JobSet creates one, without any delay that a user could avoid."""

from benchmarks.cluster import JOBS, PODS, Cluster, Watch
from benchmarks.shared_folder import SharedFolder, command
from benchmarks.system import new_name
from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.shape import Shape

JOB_LABEL = "batch.kubernetes.io/job-name"


class Jobs:
    """It follows the pods and not the Job, whose status its controller writes up to a second later."""

    def __init__(
        self, cluster: Cluster, pods: Watch, folder: SharedFolder, shape: Shape, slices: int = 1
    ) -> None:
        self._cluster, self._pods, self._folder, self._shape = cluster, pods, folder, shape
        self._hosts = shape.hosts * slices

    async def start(self, mode: str) -> str:
        name = new_name("job")
        await self.create(name, command(mode, name), self._folder.pod_spec())
        return name

    async def create(self, name: str, words: list[str], pod: Json) -> None:
        await self._cluster.api.create(JOBS, self._manifest(name, words, pod))

    async def succeeded(self, name: str) -> float:
        def has_ended() -> bool:
            phases = self._phases(name)
            return "Failed" in phases or phases.count("Succeeded") == self._hosts

        ended = await self._pods.until(f"{name} to end", has_ended)
        for pod in self._pods_of(name):
            if pod["status"]["phase"] == "Failed":
                log = await self._cluster.text("GET", f"{PODS}/{pod['metadata']['name']}/log?tailLines=20")
                raise RuntimeError(f"{name} failed:\n{log}")
        return ended

    def is_running(self, name: str) -> bool:
        return self._phases(name).count("Running") == self._hosts

    def nodes_of(self, name: str) -> list[str]:
        """By the pods' indices, which their names have."""
        pods = sorted(self._pods_of(name), key=lambda pod: pod["metadata"]["name"])
        return [pod["spec"]["nodeName"] for pod in pods]

    async def lost_a_pod(self, name: str) -> None:
        await self._pods.until(f"a pod of {name} to fail", lambda: "Failed" in self._phases(name))

    async def remove(self, name: str) -> None:
        """JobSet waits for the garbage collector and for each pod's grace period. This waits for neither."""
        await self._cluster.delete(f"{JOBS}/{name}")
        await self._cluster.delete(f"{PODS}?labelSelector={JOB_LABEL}={name}", {"gracePeriodSeconds": 0})

    def _pods_of(self, name: str) -> list[Json]:
        return [pod for pod in self._pods.objects.values() if pod["metadata"]["labels"][JOB_LABEL] == name]

    def _phases(self, name: str) -> list[str]:
        return [pod["status"]["phase"] for pod in self._pods_of(name)]

    def _manifest(self, name: str, words: list[str], pod: Json) -> Json:
        shape = self._shape
        pod["containers"][0] |= {
            "image": "jax",
            "command": words,
            "resources": {"limits": {labels.TPU_RESOURCE: shape.chips_per_host}},
        }
        pod["containers"][0]["env"] += [
            {"name": "HOSTS", "value": str(self._hosts)},
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ]
        pod |= {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "nodeSelector": {labels.ACCELERATOR: shape.generation.label, labels.TOPOLOGY: shape.topology},
            "tolerations": [{"key": labels.TPU_RESOURCE, "operator": "Exists"}],
        }
        spec = {
            "completionMode": "Indexed",
            "completions": self._hosts,
            "parallelism": self._hosts,
            "backoffLimit": 0,
            "template": {"spec": pod},
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
