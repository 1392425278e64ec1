"""Reads the operator's list of the node pools. That needs rights in only one namespace."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import ValidationError

from tpusystem.api import pools
from tpusystem.api.pools import Pool, PoolList
from tpusystem.client.errors import ClusterError, Forbidden, Malformed, NotFound, WaitTimeout
from tpusystem.client.kube.kinds import CONFIG_MAPS
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.systems.lifecycle import Systems

_PAUSE_SECONDS = 0.25
_WITHOUT_PODS = {"accelerator": "v5e", "topology": "1x1", "state": "Shutdown"}


def read_pools(server: Server, namespace: str, systems: Systems, timeout: float) -> tuple[Pool, ...]:
    path, deadline = CONFIG_MAPS.path(namespace, pools.CONFIG_MAP), time.monotonic() + timeout
    if not (found := server.find(path)):
        with _a_new_system(systems, namespace):
            while not (found := server.find(path)):
                if time.monotonic() > deadline:
                    raise WaitTimeout(
                        f"Waited {timeout:g} s for the operator to list the pools. It may be older than "
                        f"this client, or not watch the namespace {namespace}."
                    )
                time.sleep(_PAUSE_SECONDS)
    return _pools_in(found)


def published_pools(server: Server, namespace: str) -> tuple[Pool, ...] | None:
    """Changes nothing. Returns None if the namespace has no list."""
    found = server.find(CONFIG_MAPS.path(namespace, pools.CONFIG_MAP))
    return _pools_in(found) if found else None


def _pools_in(found: Resource) -> tuple[Pool, ...]:
    try:
        return PoolList.model_validate_json(found.get("data", {}).get(pools.KEY, "")).pools
    except ValidationError:
        raise Malformed(
            f"The ConfigMap {pools.CONFIG_MAP} is not as the operator writes it. Delete it, and ask again."
        ) from None


@contextmanager
def _a_new_system(systems: Systems, namespace: str) -> Iterator[None]:
    """Creates a system without pods, which makes the operator write the list to this namespace."""
    name, created = f"list-pools-{secrets.token_hex(3)}", None
    with suppress(Forbidden):
        created = systems.create(name, _WITHOUT_PODS)
    if not (created or systems.all()):
        raise NotFound(
            f"The operator lists the pools for namespaces that have a system. {namespace} has none, "
            "and you may not create one."
        )
    try:
        yield
    finally:
        if created:
            with suppress(ClusterError):
                systems.delete(name)
