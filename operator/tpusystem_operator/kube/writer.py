"""Carries a decision's changes to the API server. Every write first asks whether this replica still leads."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import TypeVar

from tpusystem.api.common import Metadata, Model
from tpusystem.api.system import TPUSystem
from tpusystem_operator.decisions.snapshot import NewPod, Ungate
from tpusystem_operator.facts import Pod
from tpusystem_operator.kube import client as kube
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import CONFIG_MAPS, PODS, RUNS, ApiError, Json, Kube, Resource
from tpusystem_operator.kube.lease import Lease
from tpusystem_operator.manifests import bundle
from tpusystem_operator.manifests import pods as manifests

T = TypeVar("T")

_IN_FLIGHT = 32
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_KUEUE_FINALIZER = "kueue.x-k8s.io/managed"
_WORKLOADS = [Resource(f"kueue.x-k8s.io/{version}", "workloads") for version in ("v1beta2", "v1beta1")]


class Refused(Exception):
    """Quota, policy or validation stands in the way of a pod."""


class Writer:
    def __init__(self, api: Kube, cache: Cache, lease: Lease, endpoint: str, authority: str) -> None:
        self._kube = api
        self._cache = cache
        self._lease = lease
        self._endpoint = endpoint
        self._authority = authority

    @property
    def _api(self) -> Kube:
        if not self._lease.is_held:
            raise ApiError(0, "the Lease has not been renewed")
        return self._kube

    async def write_status(self, resource: Resource, metadata: Metadata, status: Model) -> None:
        try:
            self._cache.put(resource, await self._api.write_status(resource, metadata, status))
        except ApiError as error:
            if error.is_conflict:
                # The watch would bring it too, but it may be the very thing that is behind.
                self._cache.put(
                    resource, await self._api.call("GET", resource.path(metadata.namespace, metadata.name))
                )
            raise

    async def publish_endpoint(self, owner: TPUSystem) -> None:
        await self._apply(manifests.operator_config_map(owner, self._endpoint, self._authority))

    async def create_pods(self, owner: TPUSystem, creations: Sequence[NewPod]) -> None:
        """Raises `Refused`."""
        pods = manifests.Pods(owner)
        non_root = False

        async def create(new: NewPod) -> None:
            path = PODS.path(owner.metadata.namespace)
            with _unless(HTTPStatus.CONFLICT):
                body = pods.pod(new, non_root)
                self._cache.put(PODS, await self._api.call("POST", path, body, fieldValidation="Strict"))

        try:
            await asyncio.gather(self.publish_endpoint(owner), self._publish_agent(owner))
            # One goes first, so that a refusal costs one request and not thousands.
            try:
                await create(creations[0])
            except ApiError as error:
                # Whether the image has a user of its own shows only on the node. Here it is the only hope.
                non_root = "PodSecurity" in str(error) and "runAsNonRoot" in str(error)
                if not non_root:
                    raise
                await create(creations[0])
            await _each(create, creations[1:])
        except ApiError as error:
            if error.status in _REFUSALS:
                raise Refused(str(error)) from error
            raise

    async def delete_pods(self, namespace: str, pods: Iterable[Pod]) -> None:
        async def delete(pod: Pod) -> None:
            answer = await self._api.delete(PODS.path(namespace, pod.name), pod.uid)
            if answer and answer["kind"] == "Pod":
                self._cache.put(PODS, answer)

        await _each(delete, pods)

    async def ungate_pods(self, namespace: str, ungates: Iterable[Ungate]) -> None:
        async def let_go(ungate: Ungate) -> None:
            path = PODS.path(namespace, ungate.pod.name)
            with _unless(HTTPStatus.NOT_FOUND):
                patch = manifests.ungating(
                    ungate, await self._api.call("GET", path) if ungate.keep_off else None
                )
                self._cache.put(PODS, await self._api.call("PATCH", path, patch, content_type=kube.MERGE))

        await _each(let_go, ungates)

    async def dissolve_groups(self, namespace: str, pods: Sequence[Pod]) -> None:
        """Deleting pods frees neither Kueue's quota nor its finalizers. Deleting the Workload does."""
        for group in {pod.group for pod in pods}:
            for workloads in _WORKLOADS:
                if await self._api.delete(workloads.path(namespace, group)):
                    break

        # Kueue would do this too, but it may be away, or may never have made a Workload.
        async def free(pod: Pod) -> None:
            patch = {"metadata": {"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [_KUEUE_FINALIZER]}}
            with _unless(HTTPStatus.NOT_FOUND):
                await self._api.call("PATCH", PODS.path(namespace, pod.name), patch, content_type=kube.MERGE)

        await _each(free, (pod for pod in pods if pod.has_finalizers))

    async def delete_runs(self, runs: Iterable[Metadata]) -> None:
        await _each(lambda run: self._api.delete(RUNS.path(run.namespace, run.name), run.uid), runs)

    async def _publish_agent(self, owner: TPUSystem) -> None:
        # Pods of an earlier operator keep its agent, whose ConfigMap is still there.
        if owner.status.pods and owner.status.pods.agent == bundle.agent().sha256:
            await self._apply(manifests.agent_config_map(owner, bundle.agent()))

    async def _apply(self, config_map: Json) -> None:
        metadata = config_map["metadata"]
        await self._api.apply(CONFIG_MAPS.path(metadata["namespace"], metadata["name"]), config_map)


@contextlib.contextmanager
def _unless(harmless: HTTPStatus) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != harmless:
            raise


async def _each(act: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    """Several at a time for each system, so that a large one takes no turns from a small one."""
    remaining = list(items)[::-1]

    async def work() -> None:
        try:
            while remaining:
                await act(remaining.pop())
        finally:
            remaining.clear()

    outcomes = await asyncio.gather(*(work() for _ in remaining[:_IN_FLIGHT]), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
