"""The watches and their audit, against the real API server."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from tests.cluster.tenant import until
from tpusystem_operator import probes
from tpusystem_operator.facts import Key
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import Kube
from tpusystem_operator.kube.connection import Connection
from tpusystem_operator.kube.resources import SYSTEMS
from tpusystem_operator.kube.watches import HistoryRewound, Watches


@contextlib.asynccontextmanager
async def watching(tenant, cache):
    connection = await Connection.from_kubeconfig(str(tenant.sandbox.kubeconfig), None)
    async with connection.client:
        yield Watches(Kube(connection), cache, [tenant.namespace])


def test_objects_that_have_gone_back_in_time_are_noticed(tenant):
    tenant.system("restored", state="Shutdown")
    cache, system = (
        Cache(wake=lambda key: None, placement_changed=lambda: None),
        tenant.get("tpus", "restored"),
    )
    system["metadata"]["resourceVersion"] += "000"
    cache.put(SYSTEMS, system)

    async def audit():
        async with watching(tenant, cache) as watches:
            await watches.audit()

    with pytest.raises(HistoryRewound):
        asyncio.run(audit())


def test_a_missed_deletion_is_noticed_and_deaf_watches_fail_liveness(tenant):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tenant.system("deleted", state="Shutdown")
    cache = Cache(wake=lambda key: None, placement_changed=lambda: None)
    cache.put(SYSTEMS, tenant.get("tpus", "deleted"))
    assert Key(tenant.namespace, "deleted") in cache.systems
    tenant.kubectl("delete", "tpus", "deleted")

    async def liveness_after_each_audit():
        async with watching(tenant, cache) as watches, aiohttp.ClientSession() as session:
            watches.caught_up.set()
            await probes.serve("127.0.0.1", port, CollectorRegistry(), lambda: watches.are_stalled)
            for _ in range(3):
                await watches.audit()
                yield (await session.get(f"http://127.0.0.1:{port}/healthz")).status

    async def collect():
        return [status async for status in liveness_after_each_audit()]

    assert asyncio.run(collect()) == [200, 200, 503]
    assert cache.systems == {}


def test_nodes_are_followed_across_a_restart_of_the_api_server(tenant):
    sandbox, cache = tenant.sandbox, Cache(wake=lambda key: None, placement_changed=lambda: None)

    def happenings():
        until(lambda: listed in cache.nodes)
        sandbox.stop_api_server()
        sandbox.start_api_server()
        [added] = tenant.pools[tenant.add_pool("v5e:2x2", nodes=1, kubelet=False)]
        until(lambda: added in cache.nodes)
        tenant.remove_pool("listed")
        until(lambda: listed not in cache.nodes)

    async def follow_them():
        async with watching(tenant, cache) as watches:
            following = asyncio.create_task(watches.watch_pods_and_nodes())
            await asyncio.to_thread(happenings)
            assert following.cancel()

    [listed] = tenant.pools[tenant.add_pool("v5e:2x2", "listed", nodes=1, kubelet=False)]
    asyncio.run(follow_them())
