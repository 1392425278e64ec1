"""Whether etcd takes the status of the largest system that the API admits."""

import base64

from benchmarks.rows import MIB, Row
from benchmarks.scale.bench import ScaleBench, json_size
from benchmarks.system import System, until_operator_acts
from tpusystem.api.common import Json
from tpusystem.model.catalog import MAX_HOSTS
from tpusystem.model.reports import OUTPUT_LIMIT, STACK_LIMIT
from tpusystem.model.shape import resolve_shape

_ETCD_LIMIT_MIB = 1.5
_LONGEST_NAME = "n" * 63
_SHAPE = resolve_shape("tpu7x", "16x16x16")


async def etcd_limit(bench: ScaleBench) -> list[Row]:
    slices = MAX_HOSTS // _SHAPE.hosts
    system = System(bench.cluster, {"accelerator": "tpu7x", "topology": _SHAPE.topology, "slices": slices})
    async with bench.cluster.without_operator():
        await system.create()
        status = _enlarged(bench.small_status, bench.small.hosts, slices)
        stored = await bench.cluster.merge(f"{system.path}/status", {"status": status})
        await system.remove()
    await until_operator_acts(bench.cluster)
    note = "A real status, enlarged with 63-character names and a full failure. The real etcd stored it."
    title = f"a system of {MAX_HOSTS:,} hosts"
    return [Row(title, json_size(stored) / MIB, "MiB", ("<", _ETCD_LIMIT_MIB), note=note)]


def _enlarged(status: Json, hosts: int, slices: int) -> Json:
    real = status["slices"][0]
    names = {"node": _LONGEST_NAME, "pod": _LONGEST_NAME}
    widest = {"address": "127.255.255.255", "processIndex": MAX_HOSTS - 1, "origin": [14, 14, 15], **names}
    proto = bytes(len(base64.b64decode(real["topologyProto"])) * _SHAPE.hosts // hosts)
    enlarged = real | {
        "workers": [real["workers"][0] | widest | {"id": index} for index in range(_SHAPE.hosts)],
        "topologyProto": base64.b64encode(proto).decode(),
    }
    failure = {
        "reason": "WorkerUnresponsive",
        "epoch": 1,
        "time": status["launch"]["time"],
        "culprits": [{"slice": 0, "worker": index, **names} for index in range(32)],
        "message": "m" * OUTPUT_LIMIT,
        "output": "o" * OUTPUT_LIMIT,
        "stack": "s" * STACK_LIMIT,
    }
    return status | {"slices": [enlarged] * slices, "lastFailure": failure}
