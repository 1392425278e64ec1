"""The two ConfigMaps that a system's pods mount, with the agent and the operator's address, and the pools."""

import base64
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api import pools
from tpusystem.api.common import Metadata
from tpusystem.model import wire
from tpusystem_operator import names
from tpusystem_operator.manifests.bundle import Bundle
from tpusystem_operator.manifests.ownership import owned_by, reference_to


def for_agent(owner: Metadata, agent: Bundle) -> dict[str, Any]:
    data = {PurePosixPath(wire.AGENT_ZIP).name: base64.b64encode(agent.data).decode()}
    return _config_map(owner, names.agent_config_map(owner, agent.sha256), immutable=True, binaryData=data)


def for_operator(owner: Metadata, endpoint: str, authority: str) -> dict[str, Any]:
    data = {"endpoint": endpoint, "ca.crt": authority}
    return _config_map(owner, names.operator_config_map(owner), data=data)


def for_pools(owners: Sequence[Metadata], listed: pools.PoolList) -> dict[str, Any]:
    references = list(map(reference_to, owners))
    metadata = {"name": pools.CONFIG_MAP, "namespace": owners[0].namespace, "ownerReferences": references}
    data = {pools.KEY: listed.model_dump_json(by_alias=True)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _config_map(owner: Metadata, name: str, **content: Any) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": owned_by(owner) | {"name": name}, **content}
