"""The watches and their audit, against the real API server."""

import asyncio
import socket

import aiohttp
import pytest
from prometheus_client import CollectorRegistry
from yarl import URL

from tests.cluster.tenant import until
from tpusystem_operator import probes
from tpusystem_operator.kube import client as kube
from tpusystem_operator.kube.cache import Cache, Key
from tpusystem_operator.kube.watches import Watches


@pytest.fixture(autouse=True)
def as_in_a_pod(tenant, monkeypatch):
    config = ["config", "view", "--raw", "-o", "jsonpath={.clusters[0].cluster.server}"]
    server = URL(tenant.kubectl(*config).stdout)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))


def test_a_missed_deletion_is_noticed_and_deaf_watches_fail_liveness(tenant):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tenant.system("deleted", state="Shutdown")
    cache = Cache(wake=lambda key: None, pools_changed=lambda: None)
    cache.put(kube.SYSTEMS, tenant.get("tpus", "deleted"))
    assert Key(tenant.namespace, "deleted") in cache.systems
    tenant.kubectl("delete", "tpus", "deleted")

    async def liveness_after_each_audit():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tenant.sandbox._tls)) as session:
            watches = Watches(kube.Kube(session), cache, [tenant.namespace])
            watches.caught_up.set()
            await probes.serve("127.0.0.1", port, CollectorRegistry(), lambda: watches.is_deaf)
            for _ in range(3):
                await watches.audit()
                yield (await session.get(f"http://127.0.0.1:{port}/healthz")).status

    async def collect():
        return [status async for status in liveness_after_each_audit()]

    assert asyncio.run(collect()) == [200, 200, 503]
    assert cache.systems == {}


def test_nodes_are_followed_across_a_restart_of_the_api_server(tenant):
    sandbox, cache = tenant.sandbox, Cache(wake=lambda key: None, pools_changed=lambda: None)

    def happenings():
        until(lambda: listed in cache.nodes)
        sandbox.stop_api_server()
        sandbox.start_api_server()
        [added] = tenant.pools[tenant.add_pool("v5e:2x2", nodes=1, kubelet=False)]
        until(lambda: added in cache.nodes)
        tenant.remove_pool("listed")
        until(lambda: listed not in cache.nodes)

    async def follow_them():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=sandbox._tls)) as session:
            watches = Watches(kube.Kube(session), cache, [tenant.namespace])
            following = asyncio.create_task(watches.watch_pods_and_nodes())
            await asyncio.to_thread(happenings)
            assert following.cancel()

    [listed] = tenant.pools[tenant.add_pool("v5e:2x2", "listed", nodes=1, kubelet=False)]
    asyncio.run(follow_them())
