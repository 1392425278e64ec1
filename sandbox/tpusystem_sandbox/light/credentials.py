"""What the kubelet would mount for an agent: where the operator is, whom to trust, and a token."""

import asyncio
import ssl
from dataclasses import dataclass
from functools import cache

from tpusystem.api.common import Json
from tpusystem.model.labels import LEADER_ENDPOINT
from tpusystem_agent.supervisor.operator_client.connection import trusting
from tpusystem_sandbox.kubelet.api import Api

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/tpusystem/leases"

_trusting = cache(trusting)


class OperatorLocator:
    """Finds the leader's own address, because the sandbox's Service proxy would be a bottleneck."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._config_maps: dict[str, asyncio.Future[Json]] = {}
        self.endpoint: str | None = None

    async def follow(self) -> None:
        await self._api.watch(_LEASES, self._note, lambda _: None)

    async def authority(self, namespace: str, config_map: str) -> ssl.SSLContext:
        path = f"namespaces/{namespace}/configmaps/{config_map}"
        if path not in self._config_maps:
            self._config_maps[path] = asyncio.ensure_future(self._api.get(path))
        # All of a system's pods share the request, and one of them may be deleted meanwhile.
        return _trusting((await asyncio.shield(self._config_maps[path]))["data"]["ca.crt"])

    def _note(self, lease: Json) -> None:
        self.endpoint = lease["metadata"].get("annotations", {}).get(LEADER_ENDPOINT, self.endpoint)


@dataclass
class HeldCredentials:
    operator: OperatorLocator
    authority: ssl.SSLContext
    current_token: str

    def endpoint(self) -> str:
        if self.operator.endpoint is None:
            raise ConnectionError("no operator has taken the Lease")
        return self.operator.endpoint

    def tls(self) -> ssl.SSLContext:
        return self.authority

    def token(self) -> str:
        return self.current_token
