"""Stands in for cluster DNS and kube-proxy: a hosts file in each pod, and a TCP proxy on each cluster IP.

It matches selectors against its own pods, because the API server refuses endpoints on loopback.
"""

import asyncio
import random
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tpusystem.api.common import Json
from tpusystem_sandbox.kubelet.api import Api
from tpusystem_sandbox.kubelet.outside import NO_METADATA
from tpusystem_sandbox.kubelet.probes import port_number
from tpusystem_sandbox.kubelet.tasks import Tasks


@dataclass(eq=False)
class ServiceEndpoint:
    pod: Json
    hostname: str
    hosts_file: Path
    ready: bool = False
    written: str = ""

    @property
    def address(self) -> str:
        return str(self.pod["status"]["podIP"])


def members(service: Json, endpoints: Iterable[ServiceEndpoint]) -> list[ServiceEndpoint]:
    selector = service["spec"].get("selector")
    return [
        endpoint
        for endpoint in endpoints
        if selector
        and endpoint.pod["metadata"]["namespace"] == service["metadata"]["namespace"]
        and selector.items() <= endpoint.pod["metadata"].get("labels", {}).items()
        and (endpoint.ready or service["spec"].get("publishNotReadyAddresses"))
    ]


def records(service: Json, endpoints: Iterable[ServiceEndpoint]) -> Iterator[tuple[str, str]]:
    """Pairs of an address and a name relative to the service's namespace."""
    name, address = service["metadata"]["name"], service["spec"].get("clusterIP")
    if address == "None":
        for member in members(service, endpoints):
            yield member.address, name
            spec = member.pod["spec"]
            if spec.get("subdomain") == name and "hostname" in spec:
                yield member.address, f"{spec['hostname']}.{name}"
    elif address:
        yield address, name


class Services:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._services: dict[str, Json] = {}
        self._proxies: dict[str, Tasks] = {}
        self._endpoints: set[ServiceEndpoint] = set()
        self._stale = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(self._api.watch("services", self._changed, self._gone), self._keep_names())

    def add(self, endpoint: ServiceEndpoint) -> None:
        endpoint.hosts_file.touch()
        self._endpoints.add(endpoint)
        self._write_hosts([endpoint])
        self.refresh()

    def remove(self, endpoint: ServiceEndpoint) -> None:
        self._endpoints.discard(endpoint)
        self.refresh()

    def refresh(self) -> None:
        self._stale.set()

    def _changed(self, service: Json) -> None:
        uid, spec = service["metadata"]["uid"], service["spec"]
        self._services[uid], previous = service, self._services.get(uid, {})
        self.refresh()
        if spec == previous.get("spec"):
            return
        proxies = self._proxies.setdefault(uid, Tasks())
        proxies.cancel()
        if spec.get("selector") and spec.get("clusterIP", "None") != "None":
            for port in spec["ports"]:
                if port["protocol"] == "TCP":
                    proxies.start(self._proxy(service, port))

    def _gone(self, service: Json) -> None:
        uid = service["metadata"]["uid"]
        del self._services[uid]
        self._proxies.pop(uid).cancel()
        self.refresh()

    async def _keep_names(self) -> None:
        while True:
            await self._stale.wait()
            self._stale.clear()
            self._write_hosts(self._endpoints)

    def _write_hosts(self, endpoints: Iterable[ServiceEndpoint]) -> None:
        names = [
            (address, name, service["metadata"]["namespace"])
            for service in self._services.values()
            for address, name in records(service, self._endpoints)
        ]
        for endpoint in endpoints:
            lines = ["127.0.0.1 localhost", f"{endpoint.address} {endpoint.hostname}", NO_METADATA]
            for alias in endpoint.pod["spec"].get("hostAliases", []):
                lines.append(" ".join([alias["ip"], *alias.get("hostnames", [])]))
            for address, name, namespace in names:
                short = name if namespace == endpoint.pod["metadata"]["namespace"] else ""
                full = f"{name}.{namespace}"
                lines.append(f"{address} {full}.svc.cluster.local {full}.svc {full} {short}")
            # A mounted file cannot be replaced. It is padded and overwritten, so a reader never sees it cut.
            text = "\n".join([*lines, ""]).ljust(len(endpoint.written), "\n")
            if text != endpoint.written:
                with endpoint.hosts_file.open("r+") as file:
                    file.write(text)
                endpoint.written = text

    async def _proxy(self, service: Json, port: Json) -> None:
        async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            targets = [
                (member.address, number)
                for member in members(service, self._endpoints)
                if (number := port_number(port["targetPort"], member.pod["spec"]["containers"]))
            ]
            with closing(writer), suppress(OSError):
                if targets:
                    pod_reader, pod_writer = await asyncio.open_connection(*random.choice(targets))
                    with closing(pod_writer):
                        await asyncio.gather(_copy(reader, pod_writer), _copy(pod_reader, writer))

        try:
            server = await asyncio.start_server(
                forward, service["spec"]["clusterIP"], port["port"], backlog=4096
            )
        except OSError as error:
            message = f"The sandbox cannot listen on port {port['port']}: {error.strerror}"
            await self._api.warn("Service", service["metadata"], "FailedToListen", message)
            return
        with closing(server):
            await asyncio.Event().wait()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while (data := await reader.read(1 << 16)) and not writer.is_closing():
        writer.write(data)
        await writer.drain()
    if not writer.is_closing():
        writer.write_eof()
