"""Reads the operator's list of the node pools, which takes no right beyond one namespace."""

import secrets
import time
from contextlib import suppress

from pydantic import ValidationError

from tpusystem.api import pools
from tpusystem.api.pools import Pool, PoolList
from tpusystem.client.errors import ClusterError, Forbidden, Malformed, NotFound, WaitTimeout
from tpusystem.client.kinds import CONFIG_MAPS
from tpusystem.client.server import Server
from tpusystem.client.systems import Systems

_PAUSE_SECONDS = 0.25
_PROBE = {"accelerator": "v5e", "topology": "1x1", "state": "Shutdown"}


def read_pools(server: Server, namespace: str, systems: Systems, timeout: float) -> tuple[Pool, ...]:
    """The operator writes only to a namespace with a system. An empty one gets one, without pods, meanwhile."""
    path = CONFIG_MAPS.path(namespace, pools.CONFIG_MAP)
    probe = None if systems.all() else f"list-pools-{secrets.token_hex(3)}"
    try:
        if probe:
            _create_probe(systems, probe, namespace)
        deadline = time.monotonic() + timeout
        while not (found := server.find(path)):
            if time.monotonic() > deadline:
                raise WaitTimeout(
                    f"Waited {timeout:g} s for the operator to list the pools. It may be older than this "
                    f"client, or not watch the namespace {namespace}."
                )
            time.sleep(_PAUSE_SECONDS)
    finally:
        if probe:
            with suppress(ClusterError):
                systems.delete(probe)
    try:
        return PoolList.model_validate_json(found.get("data", {}).get(pools.KEY, "")).pools
    except ValidationError:
        raise Malformed(f"The ConfigMap {pools.CONFIG_MAP} is not as the operator writes it.") from None


def _create_probe(systems: Systems, name: str, namespace: str) -> None:
    try:
        systems.create(name, _PROBE)
    except Forbidden:
        raise NotFound(
            f"The operator lists the pools for namespaces that have a system. {namespace} has none, "
            "and you may not create one."
        ) from None
