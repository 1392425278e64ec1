"""What a light worker knows of its node, all of it read from the Node object."""

import random
from dataclasses import dataclass
from functools import cache

from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.shape import Shape, resolve_shape
from tpusystem_sandbox.cubes import POSITION

_shape = cache(resolve_shape)


@dataclass(frozen=True)
class LightNode:
    address: str
    shape: Shape | None
    position: int
    """Its place in the slice, which as on hardware is unrelated to its name."""

    @classmethod
    def of(cls, node: Json) -> "LightNode":
        own, status = node["metadata"]["labels"], node["status"]
        address = next(each["address"] for each in status["addresses"] if each["type"] == "InternalIP")
        if labels.ACCELERATOR not in own:
            return cls(address, None, 0)
        chips = int(status["capacity"][labels.TPU_RESOURCE])
        shape = _shape(own[labels.ACCELERATOR], own[labels.TOPOLOGY], chips)
        if POSITION in own:
            return cls(address, shape, int(own[POSITION]))
        index = int(node["metadata"]["name"].rpartition("-")[2])
        return cls(address, shape, _positions(own[labels.NODE_POOL], shape.hosts)[index % shape.hosts])


@cache
def _positions(pool: str, hosts: int) -> list[int]:
    return random.Random(pool).sample(range(hosts), hosts)
