"""The audit of the watches, against the real API server, with a mirror that hears nothing."""

import asyncio
import socket

import aiohttp
from prometheus_client import CollectorRegistry
from yarl import URL

from tpusystem_operator import kube, probes
from tpusystem_operator.mirror import Key, Mirror
from tpusystem_operator.watches import Watches


def test_a_missed_deletion_is_noticed_and_deaf_watches_fail_liveness(tenant, monkeypatch):
    config = ["config", "view", "--raw", "-o", "jsonpath={.clusters[0].cluster.server}"]
    server = URL(tenant.kubectl(*config).stdout)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tenant.system("deleted", state="Shutdown")
    mirror = Mirror(wake=lambda key: None, pools_changed=lambda: None)
    mirror.put(kube.SYSTEMS, tenant.get("tpus", "deleted"))
    assert Key(tenant.namespace, "deleted") in mirror.systems
    tenant.kubectl("delete", "tpus", "deleted")

    async def liveness_after_each_audit():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tenant.sandbox._tls)) as session:
            watches = Watches(kube.Kube(session), mirror, [tenant.namespace])
            watches.caught_up.set()
            await probes.serve("127.0.0.1", port, CollectorRegistry(), lambda: watches.is_deaf)
            for _ in range(3):
                await watches.audit()
                yield (await session.get(f"http://127.0.0.1:{port}/healthz")).status

    async def collect():
        return [status async for status in liveness_after_each_audit()]

    assert asyncio.run(collect()) == [200, 200, 503]
    assert mirror.systems == {}
