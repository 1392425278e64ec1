"""Carries a decision's changes to the API server. Every write first asks whether this replica still leads."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import TypeVar

from tpusystem.api.common import Json, Metadata, Model
from tpusystem.api.run import RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import DynamicSlice, PodSet
from tpusystem.model import labels
from tpusystem_operator import kueue, names
from tpusystem_operator.facts import GkeSlice, Pod
from tpusystem_operator.kube import finished_runs
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import MERGE, ApiError, Kube
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.kube.resources import (
    CONFIG_MAPS,
    NETWORK_POLICIES,
    PODS,
    RUNS,
    SERVICES,
    SLICES,
    WORKLOADS,
    ApiResource,
)
from tpusystem_operator.manifests import bundle, config_maps, slices
from tpusystem_operator.manifests.pinning import Ungate, is_refusal_to_select_a_pool, ungating
from tpusystem_operator.manifests.pods import NewPod, Pods, reclaiming
from tpusystem_operator.resolved_spec import ResolvedSpec

T = TypeVar("T")

_IN_FLIGHT = 32
# All large systems share this limit. The scheduler takes their pods no faster, and with more a small
# system's writes would queue behind them in the API server.
_BULK_IN_FLIGHT = 8
_DRY_RUN_SECONDS = 15


class ApiWriter:
    def __init__(self, api: Kube, cache: Cache, lease: Lease, endpoint: str, authority: str) -> None:
        self._kube = api
        self._cache = cache
        self._lease = lease
        self._endpoint = endpoint
        self._authority = authority
        self._bulk_creations = asyncio.Semaphore(_BULK_IN_FLIGHT)

    @property
    def _api(self) -> Kube:
        self._lease.require()
        return self._kube

    async def write_status(self, resource: ApiResource, metadata: Metadata, status: Model) -> None:
        try:
            self._cache.put(resource, await self._api.write_status(resource, metadata, status))
        except ApiError as error:
            if error.is_conflict:
                # The conflict may mean that the watch is behind, so the object is read directly.
                path = resource.path(metadata.namespace, metadata.name)
                self._cache.put(resource, await self._api.call("GET", path))
            raise

    async def write_run_status(self, run: TPURun, status: RunStatus) -> None:
        """If the run has changed since it was cached, the write is refused, whatever was read here."""
        if run.status.finished:
            stored = await self._api.call("GET", RUNS.path(run.metadata.namespace, run.metadata.name))
            status = finished_runs.made_whole(status, RunStatus.model_validate(stored.get("status", {})))
        await self.write_status(RUNS, run.metadata, status)

    async def apply_config_map(self, config_map: Json) -> None:
        metadata = config_map["metadata"]
        await self._api.apply(CONFIG_MAPS.path(metadata["namespace"], metadata["name"]), config_map)

    async def apply_network_policy(self, policy: Json) -> None:
        path = NETWORK_POLICIES.path(policy["metadata"]["namespace"], policy["metadata"]["name"])
        self._cache.put(NETWORK_POLICIES, await self._api.apply(path, policy))

    async def find_service(self, namespace: str, name: str) -> Json | None:
        return await self._api.find(SERVICES.path(namespace, name))

    async def create_service(self, service: Json) -> None:
        await self._api.call("POST", SERVICES.path(service["metadata"]["namespace"]), service)

    async def replace_service(self, service: Json) -> None:
        """Fails with a conflict unless it is still as it was read."""
        metadata = service["metadata"]
        await self._api.call("PUT", SERVICES.path(metadata["namespace"], metadata["name"]), service)

    async def delete_service(self, service: Json) -> None:
        metadata = service["metadata"]
        await self._api.delete(SERVICES.path(metadata["namespace"], metadata["name"]), metadata["uid"])

    async def publish_endpoint(self, owner: TPUSystem) -> None:
        await self.apply_config_map(config_maps.for_operator(owner.metadata, self._endpoint, self._authority))

    async def try_pod(self, owner: TPUSystem, spec: ResolvedSpec, pod_set: PodSet) -> bool:
        """A dry run of the set's first pod, which raises what creating it would.

        Returns whether the pods may select a node pool.
        """
        name, pods = names.pod_name(owner.metadata, pod_set, 0, 0), Pods(owner, spec, pod_set)
        is_pinned = owner.status.model_copy(update={"pods": pod_set, "shape": spec.size}).takes_whole_pools
        selector = {labels.NODE_POOL: "any"} if is_pinned and not pod_set.slices_formed_by else {}
        async with asyncio.timeout(_DRY_RUN_SECONDS):
            try:
                await self._create_first(owner, pods, NewPod(name, 0, 0, selector), dry_run=True)
            except ApiError as error:
                if not (selector and is_refusal_to_select_a_pool(str(error))):
                    raise
                await self._create_first(owner, pods, NewPod(name, 0, 0), dry_run=True)
                return False
        return True

    async def create(self, resource: ApiResource, body: Json) -> None:
        """For a kind without namespaces. One that exists already will come through the watch."""
        with _unless(HTTPStatus.CONFLICT):
            self._cache.put(resource, await self._api.call("POST", resource.path(), body))

    async def create_slices(self, owner: TPUSystem, wanted: Iterable[DynamicSlice]) -> None:
        topology = owner.status.shape.topology if owner.status.shape else ""
        await _each(lambda one: self.create(SLICES, slices.for_system(owner.metadata, topology, one)), wanted)

    async def delete_slices(self, unwanted: Iterable[GkeSlice]) -> None:
        """GKE's finalizer keeps each until its hardware is free."""

        async def delete(one: GkeSlice) -> None:
            answer = await self._api.delete(SLICES.path(name=one.name), one.uid)
            if answer and answer.get("kind") == "Slice":
                self._cache.put(SLICES, answer)

        await _each(delete, unwanted)

    async def delete_unchanged(self, resource: ApiResource, metadata: Metadata) -> None:
        """Fails with a conflict unless it is still as it was read."""
        options = {"preconditions": {"uid": metadata.uid, "resourceVersion": metadata.resource_version}}
        with _unless(HTTPStatus.NOT_FOUND):
            await self._api.call("DELETE", resource.path(metadata.namespace, metadata.name), options)
        self._cache.remove(resource, metadata.uid)

    async def publish_mounts(self, owner: TPUSystem) -> None:
        """Writes the ConfigMaps that the pods mount. Call it before creating pods."""
        assert owner.status.pods
        mounted = [config_maps.for_operator(owner.metadata, self._endpoint, self._authority)]
        # Pods of an earlier operator keep its agent, whose ConfigMap is still there.
        if owner.status.pods.agent == bundle.agent().sha256:
            mounted.append(config_maps.for_agent(owner.metadata, bundle.agent()))
        await _each(self.apply_config_map, mounted)

    async def create_pods(self, owner: TPUSystem, spec: ResolvedSpec, creations: Sequence[NewPod]) -> None:
        assert owner.status.pods
        pods = Pods(owner, spec, owner.status.pods)
        # One goes first, so that a refusal costs one request and not thousands.
        non_root = await self._create_first(owner, pods, creations[0])
        turn = self._bulk_creations if len(creations) > _IN_FLIGHT else contextlib.nullcontext()

        async def create(new: NewPod) -> None:
            async with turn:
                await self._create(owner, pods.pod(new, non_root))

        await _each(create, creations[1:])

    async def delete_pods(
        self, namespace: str, pods: Iterable[Pod], grace_seconds: int | None = None
    ) -> None:
        async def delete(pod: Pod) -> None:
            answer = await self._api.delete(PODS.path(namespace, pod.name), pod.uid, grace_seconds)
            if answer and answer["kind"] == "Pod":
                self._cache.put(PODS, answer)

        await _each(delete, pods)

    async def ungate_pods(self, namespace: str, ungates: Iterable[Ungate]) -> None:
        async def ungate_one(ungate: Ungate) -> None:
            with _unless(HTTPStatus.NOT_FOUND):
                path = PODS.path(namespace, ungate.pod.name)
                whole = await self._api.call("GET", path) if ungate.changes_affinity else None
                await self._patch_pod(namespace, ungate.pod, ungating(ungate, whole))

        await _each(ungate_one, ungates)

    async def reclaim_pods(self, owner: Metadata, pods: Iterable[Pod]) -> None:
        await _each(lambda pod: self._patch_pod(owner.namespace, pod, reclaiming(owner, pod)), pods)

    async def dissolve_groups(self, namespace: str, pods: Sequence[Pod]) -> None:
        """Deleting pods frees neither Kueue's quota nor its finalizers. Deleting the Workload does."""
        for group in {pod.group for pod in pods}:
            for workloads in WORKLOADS:
                if await self._api.delete(workloads.path(namespace, group)):
                    break
        # Kueue would do this too, but it may be away, or may never have made a Workload.
        held = (pod for pod in pods if pod.has_finalizers)
        await _each(lambda pod: self._patch_pod(namespace, pod, kueue.finalizer_removal(pod)), held)

    async def delete(self, resource: ApiResource, objects: Iterable[Metadata]) -> None:
        await _each(lambda one: self._api.delete(resource.path(one.namespace, one.name), one.uid), objects)

    async def _create_first(self, owner: TPUSystem, pods: Pods, new: NewPod, dry_run: bool = False) -> bool:
        """Returns whether the pods must promise not to run as root."""
        try:
            await self._create(owner, pods.pod(new), dry_run)
        except ApiError as error:
            # Only the node can tell whether the image's user is root, so we set runAsNonRoot and let it
            # check.
            if "PodSecurity" not in str(error) or "runAsNonRoot" not in str(error):
                raise
            await self._create(owner, pods.pod(new, non_root=True), dry_run)
            return True
        return False

    async def _create(self, owner: TPUSystem, pod: Json, dry_run: bool = False) -> None:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        with _unless(HTTPStatus.CONFLICT):
            answer = await self._api.call("POST", PODS.path(owner.metadata.namespace), pod, query=query)
            if not dry_run:
                self._cache.put(PODS, answer)

    async def _patch_pod(self, namespace: str, pod: Pod, patch: Json) -> None:
        with _unless(HTTPStatus.NOT_FOUND):
            path = PODS.path(namespace, pod.name)
            self._cache.put(PODS, await self._api.call("PATCH", path, patch, content_type=MERGE))


@contextlib.contextmanager
def _unless(harmless: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != harmless:
            raise


async def _each(act: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    """Acts on several items at once. The limit is for each system, so a large one delays no small one.

    A failure ends only one of the parallel tasks, so one refused object does not block the others.
    """
    remaining = list(items)[::-1]

    async def act_on_remaining() -> None:
        while remaining:
            await act(remaining.pop())

    if remaining:
        outcomes = await asyncio.gather(
            *(act_on_remaining() for _ in remaining[:_IN_FLIGHT]), return_exceptions=True
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
