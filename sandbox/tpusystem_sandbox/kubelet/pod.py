"""Runs one pod on its node: sets up its volumes, runs its containers in order, and writes its status."""

import asyncio
import logging

from tpusystem.api.common import Json
from tpusystem_operator.kube.client import ApiError
from tpusystem_sandbox.folder import remove_tree
from tpusystem_sandbox.kubelet import storage
from tpusystem_sandbox.kubelet.api import now, path_of
from tpusystem_sandbox.kubelet.container import ContainerRunner
from tpusystem_sandbox.kubelet.environment import ConfigError
from tpusystem_sandbox.kubelet.launch import ContainerLauncher
from tpusystem_sandbox.kubelet.services import ServiceEndpoint
from tpusystem_sandbox.kubelet.surroundings import Site
from tpusystem_sandbox.kubelet.tasks import Tasks, until_any
from tpusystem_sandbox.kubelet.volumes import keep_fresh

MINIMUM_GRACE_SECONDS = 2
SHUTDOWN_GRACE_SECONDS = 15
MOUNT_RETRY_SECONDS = 0.25
EVICTION_LAG_SECONDS = 2
SHUTDOWN_MESSAGE = "Pod was terminated in response to imminent node shutdown."
LOST = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}

log = logging.getLogger(__name__)


class PodRunner:
    def __init__(self, site: Site, pod: Json) -> None:
        self._site, self._api = site, site.cluster.api
        self._spec: Json = pod["spec"]
        self._own_address = not self._spec.get("hostNetwork")
        address = site.cluster.pod_addresses.take() if self._own_address else site.address
        # A pod that has a start time already was started before its node was lost.
        self._outlived_its_node = "startTime" in pod["status"]
        self._pod = {**pod, "status": {"podIP": address, "hostIP": site.address}}
        self._launcher = ContainerLauncher(site, self._pod)
        self._endpoint = ServiceEndpoint(self._pod, self._launcher.hostname, self._launcher.hosts_file)
        self._start_time = now()
        self._transitions: dict[str, tuple[bool, str]] = {}
        self._disrupted = False
        self._eviction: str | None = None
        self._tasks, self._runs = Tasks(), Tasks()
        self._dirty, self._stopping, self._deleted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._ended = asyncio.Event()
        self._initialized = not self._spec.get("initContainers")
        self._inits: list[ContainerRunner] = []
        self._sidecars: list[ContainerRunner] = []
        policy = self._spec["restartPolicy"]
        for spec in self._spec.get("initContainers", []):
            own_policy = spec.get("restartPolicy", "Never" if policy == "Never" else "OnFailure")
            self._inits.append(ContainerRunner(self._launcher, spec, own_policy, self._changed))
            self._sidecars += self._inits[-1:] if own_policy == "Always" else []
        self._mains = [
            ContainerRunner(self._launcher, spec, policy, self._changed) for spec in self._spec["containers"]
        ]
        self.containers = {container.name: container for container in (*self._mains, *self._inits)}
        self._main_task = self._tasks.start(self._run())
        self._publisher = self._tasks.start(self._publish())

    @property
    def metadata(self) -> Json:
        metadata: Json = self._pod["metadata"]
        return metadata

    def update(self, pod: Json) -> None:
        relabelled = pod["metadata"].get("labels") != self.metadata.get("labels")
        self._pod["metadata"] = pod["metadata"]
        if relabelled:
            self._site.cluster.services.refresh()
        if "deletionTimestamp" in self.metadata:
            self._deleted.set()
            self._terminate(self.metadata["deletionGracePeriodSeconds"])

    async def shut_down(self) -> None:
        """Ends the pod as a node's graceful shutdown does, and returns when its status says so."""
        if not self._ended.is_set():
            self._disrupted = True
            self._terminate(min(SHUTDOWN_GRACE_SECONDS, self._spec["terminationGracePeriodSeconds"]))
        await asyncio.wait([self._publisher])

    async def discard(self, grace: float) -> None:
        """Ends the processes and frees what the pod held. The API server hears nothing more of it."""
        self._publisher.cancel()
        if grace:
            self._terminate(grace)
            await until_any(self._ended, seconds=grace)
        self._stopping.set()
        self._main_task.cancel()
        self._kill()
        await self._runs.join()
        self._tasks.cancel()
        self._site.cluster.services.remove(self._endpoint)
        if self._own_address:
            self._site.cluster.pod_addresses.give_back(self._endpoint.address)
        await asyncio.to_thread(remove_tree, self._launcher.folder)

    def _terminate(self, grace: float) -> None:
        # A second, shorter grace period wins simply by running out first.
        asyncio.get_running_loop().call_later(max(grace, MINIMUM_GRACE_SECONDS), self._kill)
        self._stopping.set()
        for container in self.containers.values():
            if container not in self._sidecars:
                container.stop()
        self._changed()

    def _kill(self) -> None:
        for container in self.containers.values():
            container.kill()

    async def _run(self) -> None:
        if not self._outlived_its_node:
            self._site.cluster.services.add(self._endpoint)
            if await self._set_up_volumes():
                refresher = self._tasks.start(keep_fresh(list(self._launcher.volumes.values()), self._pod))
                evictor = self._tasks.start(self._evict_when_full())
                await self._run_containers()
                refresher.cancel()
                evictor.cancel()
                # A kubelet shows the containers' end first, and the eviction a moment later.
                await asyncio.sleep(EVICTION_LAG_SECONDS if self._eviction else 0)
            self._site.cluster.services.remove(self._endpoint)
        for container in self.containers.values():
            if "terminated" not in container.state and (self._stopping.is_set() or self._outlived_its_node):
                container.state = {"terminated": LOST}
        self._ended.set()
        self._changed()
        await self._deleted.wait()
        await asyncio.wait([self._publisher])
        if not self._publisher.cancelled():
            await self._api.delete(path_of("pods", self.metadata), self.metadata["uid"])

    async def _evict_when_full(self) -> None:
        folders = {name: volume.path for name, volume in self._launcher.volumes.items()}
        self._eviction = await storage.first_excess(self._spec, self.containers, folders)
        if self._eviction:
            await self._api.warn("Pod", self.metadata, "Evicted", self._eviction)
            self._terminate(MINIMUM_GRACE_SECONDS)

    async def _set_up_volumes(self) -> bool:
        complaint = ""
        while not self._stopping.is_set():
            attempts = (volume.set_up(self._pod) for volume in self._launcher.volumes.values())
            errors = [error for error in await asyncio.gather(*attempts, return_exceptions=True) if error]
            if not errors:
                return True
            if not isinstance(errors[0], ConfigError):
                raise errors[0]
            if str(errors[0]) != complaint:
                complaint = str(errors[0])
                self._changed()
                await self._api.warn("Pod", self.metadata, "FailedMount", complaint)
            await until_any(self._stopping, seconds=MOUNT_RETRY_SECONDS)
        return False

    async def _run_containers(self) -> None:
        sidecar_runs = []
        for container in self._inits:
            run = self._runs.start(container.run())
            if container in self._sidecars:
                sidecar_runs.append((container, run))
                await until_any(container.started, self._stopping)
            else:
                await asyncio.wait([run])
            if self._stopping.is_set() or not (container in self._sidecars or container.succeeded):
                break
        else:
            self._initialized = True
            await asyncio.wait([self._runs.start(container.run()) for container in self._mains])
        if sidecar_runs and not self._stopping.is_set():
            grace = max(self._spec["terminationGracePeriodSeconds"], MINIMUM_GRACE_SECONDS)
            asyncio.get_running_loop().call_later(grace, self._kill)
        for container, run in reversed(sidecar_runs):
            container.stop()
            await asyncio.wait([run])

    def _changed(self) -> None:
        self._endpoint.ready = self._containers_ready() and not self._stopping.is_set()
        self._site.cluster.services.refresh()
        self._dirty.set()

    def _containers_ready(self) -> bool:
        return all(container.ready for container in (*self._mains, *self._sidecars))

    async def _publish(self) -> None:
        """Writes the newest status, one write at a time, until it has written the last."""
        final, written = False, None
        while not final:
            await self._dirty.wait()
            self._dirty.clear()
            final, status = self._ended.is_set(), self._status()
            if status != written:
                written = status
                # The uid keeps this write from changing a new pod of the same name.
                patch = {"metadata": {"uid": self.metadata["uid"]}, "status": status}
                try:
                    await self._api.patch(f"{path_of('pods', self.metadata)}/status", patch)
                except ApiError as error:
                    log.warning("The status of pod %s was refused: %s", self.metadata["name"], error)

    def _phase(self) -> str:
        if self._ended.is_set():
            is_forced = self._disrupted or self._eviction
            succeeded = all(container.succeeded for container in self._mains) and not is_forced
            return "Succeeded" if succeeded else "Failed"
        return "Running" if all(container.log for container in self._mains) else "Pending"

    def _status(self) -> Json:
        ready, initialized, phase = self._containers_ready(), self._initialized, self._phase()
        unready = "PodCompleted" if phase == "Succeeded" else "ContainersNotReady"
        conditions = [
            self._condition("Initialized", initialized, None if initialized else "ContainersNotInitialized"),
            self._condition("ContainersReady", ready, None if ready else unready),
            self._condition("Ready", ready, None if ready else unready),
        ]
        status: Json = {
            "phase": phase,
            "conditions": conditions,
            "containerStatuses": [container.status() for container in self._mains],
            "initContainerStatuses": [
                {**container.status(), "ready": container.ready or container.succeeded}
                for container in self._inits
            ],
        }
        if not self._outlived_its_node:
            address, host = self._endpoint.address, self._site.address
            status |= {"podIP": address, "podIPs": [{"ip": address}], "startTime": self._start_time}
            status |= {"hostIP": host, "hostIPs": [{"ip": host}]}
        if self._eviction and phase == "Failed":
            status |= {"reason": "Evicted", "message": self._eviction}
        if self._disrupted:
            disruption = self._condition("DisruptionTarget", True, "TerminationByKubelet")
            conditions.append({**disruption, "message": SHUTDOWN_MESSAGE})
            status |= {"reason": "Terminated", "message": SHUTDOWN_MESSAGE}
        return status

    def _condition(self, kind: str, holds: bool, reason: str | None) -> Json:
        if kind not in self._transitions or self._transitions[kind][0] != holds:
            self._transitions[kind] = holds, now()
        since = self._transitions[kind][1]
        return {"type": kind, "status": str(holds), "reason": reason, "lastTransitionTime": since}
