"""Finds the cluster, the credentials and the namespace as kubectl does.

Importing `kubernetes` takes longer than all else that a command does, so only `connect` loads this module.
"""

import os
import ssl
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import (
    SERVICE_HOST_ENV_NAME,
    SERVICE_TOKEN_FILENAME,
    load_incluster_config,
)
from kubernetes.config.kube_config import KubeConfigMerger
from urllib3 import PoolManager
from urllib3.util import create_urllib3_context

from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.credential_plugins import PluginCheckingLoader
from tpusystem.client.kube.server import PARALLEL_REQUESTS, Server
from tpusystem.model.errors import listed

_DEFAULT = "~/.kube/config"


def find_server(kubeconfig: str | os.PathLike[str] | None, context: str | None) -> tuple[Server, str]:
    """Returns the API server and the default namespace."""
    chosen = os.fspath(kubeconfig or os.environ.get("KUBECONFIG", ""))
    paths = chosen or _DEFAULT
    configuration = Configuration()
    try:
        files = KubeConfigMerger(paths)
        if files.paths:
            namespace = _load_context(files, context, configuration)
        elif SERVICE_HOST_ENV_NAME in os.environ and not (chosen or context):
            load_incluster_config(configuration)
            namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text()
        else:
            raise ClusterError(
                f"No cluster is configured: {paths} does not exist. Set KUBECONFIG, "
                "or start a local cluster with `tpusystem sandbox up`."
            )
        pool = _pool_for(configuration)
    # The library does not check a file's structure, so a malformed one can raise any of these.
    except (
        ConfigException,
        OSError,
        yaml.YAMLError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
    ) as e:
        cause = " ".join(str(e).split()).rstrip(".")
        raise ClusterError(f"The kubeconfig {paths} cannot be used: {cause}.") from e
    return Server(
        configuration.host,
        pool,
        lambda: configuration.get_api_key_with_prefix("BearerToken"),
        partial(_websocket_route, configuration, pool),
    ), namespace


def _pool_for(configuration: Configuration) -> PoolManager:
    configuration.connection_pool_maxsize = PARALLEL_REQUESTS
    configuration.keep_alive = True
    pool: PoolManager = RESTClientObject(configuration).pool_manager
    # urllib3 would load the files again for each connection, while other threads use the context.
    tls = _tls_context(configuration)
    pool.connection_pool_kw.update(ssl_context=tls, ca_certs=None, cert_file=None, key_file=None)
    return pool


def _websocket_route(configuration: Configuration, pool: PoolManager) -> dict[str, Any]:
    """It is computed for each WebSocket, because a credential plugin may have renewed the certificate."""
    # The library has chosen the kind of pool by `proxy-url`, HTTPS_PROXY and NO_PROXY.
    route: dict[str, Any] = {"proxy": None if type(pool) is PoolManager else configuration.proxy}
    if configuration.host.startswith("https:"):
        route["ssl"] = _tls_context(configuration)
        if configuration.tls_server_name:
            route["server_hostname"] = configuration.tls_server_name
    return route


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    tls = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if configuration.verify_ssl else ssl.CERT_NONE)
    # Python 3.13 began to demand key identifiers, which older clusters' certificates lack. Their signatures,
    # names and dates are still verified.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.ssl_ca_cert:
        tls.load_verify_locations(configuration.ssl_ca_cert)
    else:
        tls.load_default_certs()
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    return tls


def current_context(paths: str | None) -> str | None:
    """`find_server` must have accepted the files. Returns None in a pod that has no kubeconfig."""
    return _current_context(KubeConfigMerger(paths or _DEFAULT))


def _current_context(files: KubeConfigMerger) -> str | None:
    """With several files, kubectl takes the first, and the library would take the last."""
    return next(
        filter(None, (content.get("current-context") for content in files.config_files.values())), None
    )


def _load_context(files: KubeConfigMerger, context: str | None, configuration: Configuration) -> str:
    context = context or _current_context(files)
    known = [entry["name"] for entry in files.config.value["contexts"]]
    if context not in known:
        problem = f"has no context {context!r}" if context else "has no current context"
        advice = f"Choose {listed(known, 'or')} with --context." if known else "Add your cluster to it."
        raise ClusterError(f"The kubeconfig {listed(files.paths)} {problem}. {advice}")
    loader: Any = PluginCheckingLoader(files.config, context, config_base_path=None)  # type: ignore[no-untyped-call]
    loader.load_and_set(configuration)
    return str(loader.current_context["context"].get("namespace") or "default")
