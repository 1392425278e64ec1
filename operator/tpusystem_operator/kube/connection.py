"""Where the API server is and who we are to it: a service account, a kubeconfig or a certificate."""

from pathlib import Path
from typing import Any

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

USER_AGENT = "tpusystem-operator"

# Compressing large lists costs both ends more time than it saves inside a cluster.
_HEADERS = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}


class Connection:
    def __init__(self, configuration: Configuration, kubeconfig: dict[str, Any] | None) -> None:
        self._configuration = configuration
        self._kubeconfig = kubeconfig
        self.server: str = configuration.host
        self.client = ApiClient(configuration)
        self.client.default_headers.update(_HEADERS)

    @classmethod
    async def in_pod(cls) -> "Connection":
        configuration = _configuration()
        # The API server is inside the cluster, whatever proxy the pod has for the rest.
        configuration.proxy = None
        config.load_incluster_config(configuration)
        return cls(configuration, None)

    @classmethod
    async def from_kubeconfig(cls, path: str | None, context: str | None) -> "Connection":
        """A path or a context of None gets kubectl's default."""
        configuration, chosen = _configuration(), {"config_file": path, "context": context}
        await config.load_kube_config(**chosen, client_configuration=configuration, persist_config=False)
        # The library only logs that a credential plugin has failed.
        if configuration.host.startswith("https:") and not (configuration.api_key or configuration.cert_file):
            raise config.ConfigException("the kubeconfig's user gives no credentials.")
        return cls(configuration, chosen)

    @classmethod
    def with_certificate(
        cls, server: str, authority: Path, certificate: Path, key: Path, user_agent: str
    ) -> "Connection":
        """Connects to a server on this machine, without any proxy."""
        configuration = _configuration()
        configuration.host, configuration.proxy, configuration.ssl_ca_cert = server, None, str(authority)
        configuration.cert_file, configuration.key_file = str(certificate), str(key)
        connection = cls(configuration, None)
        connection.client.user_agent = user_agent
        return connection

    async def renew(self) -> None:
        """Call it after a 401. A pod's token renews itself, but a kubeconfig's plugin must be run again."""
        if self._kubeconfig:
            await config.load_kube_config(
                **self._kubeconfig, client_configuration=self._configuration, persist_config=False
            )

    def new_session(self) -> aiohttp.ClientSession:
        """Returns a session for kopf, which makes its own requests and closes the session when it is done."""
        configuration = self._configuration

        async def sign(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            request.server_hostname = configuration.tls_server_name
            if token := await configuration.get_api_key_with_prefix("BearerToken"):
                request.headers["Authorization"] = token
            return await send(request)

        connector = aiohttp.TCPConnector(limit=0, ssl=self.client.rest_client.ssl_context)
        return aiohttp.ClientSession(
            connector=connector, middlewares=[sign], headers=_HEADERS, proxy=configuration.proxy
        )


def _configuration() -> Configuration:
    # With a bounded pool, one system's slow requests would hold up the Lease's.
    # With trust_env, aiohttp would look for a proxy and a .netrc in a thread, for every request.
    configuration = Configuration(connection_pool_maxsize=0, client_session_kwargs={"trust_env": False})
    # Python 3.13 began to demand key identifiers, which older clusters' certificates lack. Their signatures,
    # names and dates are still verified.
    configuration.disable_strict_ssl_verification = True
    return configuration
