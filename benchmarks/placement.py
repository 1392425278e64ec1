"""How long one round of placement takes, with many systems waiting for fewer pools."""

import time

from benchmarks.rows import Row, Samples
from benchmarks.settings import BenchSettings
from tpusystem.api.common import Json
from tpusystem.model import labels
from tpusystem.model.shape import resolve_shape
from tpusystem_operator import names
from tpusystem_operator.decisions.pods.replacement import new_pod_set
from tpusystem_operator.decisions.state.snapshot import Defaults
from tpusystem_operator.facts import Key
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.resources import NODES, PODS, SYSTEMS
from tpusystem_operator.manifests.pods import NewPod, Pods
from tpusystem_operator.placer import Placer

_SYSTEMS, _POOLS = 1000, 500
_SHAPE = resolve_shape("v5e", "4x4")


async def placement(settings: BenchSettings) -> list[Row]:
    cases = {"alike": lambda number: {}, "each with an affinity of its own": own_affinity}
    sides = {
        name: Samples(
            [_one_round(_cluster(list(map(template, range(_SYSTEMS))))) for _ in range(settings.repeats)]
        )
        for name, template in cases.items()
    }
    title = f"placing {_SYSTEMS:,} waiting systems over {_POOLS} free pools, in the slower case"
    return [Row(title, max(side.median for side in sides.values()), "s", ("<", 1), sides)]


def own_affinity(number: int) -> Json:
    """No two systems can share an answer, and each passes over the first half of the pools."""
    rule = {"key": "zone", "operator": "NotIn", "values": ["first-half", str(number)]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    return {
        "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}
    }


def _one_round(cache: Cache) -> float:
    """From the cache to every system's offer."""
    placer, started = Placer(cache), time.perf_counter()
    placer.refresh(time.time())
    offers = [placer.offer_for(system) for system in cache.systems.values()]
    seconds = time.perf_counter() - started
    granted = [pool for offer in offers if offer for pool in offer.granted]
    if len(granted) != len(set(granted)) or len(granted) not in (_POOLS, _POOLS // 2):
        raise RuntimeError(f"{len(granted)} pools were granted, {len(set(granted))} of them different.")
    return seconds


def _cluster(templates: list[Json]) -> Cache:
    cache = Cache(wake=lambda key: None, placement_changed=lambda: None)
    shape = {labels.ACCELERATOR: _SHAPE.generation.label, labels.TOPOLOGY: _SHAPE.topology}
    ready = {"allocatable": {labels.TPU_RESOURCE: "4"}, "conditions": [{"type": "Ready", "status": "True"}]}
    for pool in range(_POOLS):
        own = {
            labels.NODE_POOL: f"pool-{pool:03}",
            "zone": "first-half" if pool < _POOLS / 2 else "second-half",
        }
        for host in range(_SHAPE.hosts):
            cache.put(
                NODES,
                {"metadata": metadata_of(f"node-{pool}-{host}") | {"labels": shape | own}, "status": ready},
            )
    for number, template in enumerate(templates):
        spec = {"accelerator": "v5e", "topology": "4x4", "template": template}
        add_waiting_system(cache, f"system-{number}", spec)
    return cache


def add_waiting_system(cache: Cache, name: str, raw_spec: Json, on_cubes: bool = False) -> None:
    raw = {"metadata": metadata_of(name), "spec": raw_spec}
    cache.put(SYSTEMS, raw)
    system, spec = cache.systems[Key("default", name)], cache.specs[Key("default", name)]
    pods = new_pod_set(system, spec, Defaults("image", "agent"), serial=1, on_cubes=on_cubes)
    status = {"observedGeneration": 1, "pods": pods, "shape": spec.size, "slices": [{}]}
    cache.put(SYSTEMS, raw | {"metadata": metadata_of(name) | {"resourceVersion": "2"}, "status": status})
    manifests = Pods(system, spec, pods)
    for worker_id in range(resolve_shape(raw_spec["accelerator"], raw_spec["topology"]).hosts):
        pod_name = names.pod_name(system.metadata, pods, 0, worker_id)
        pod = manifests.pod(NewPod(pod_name, 0, worker_id, gated=on_cubes or worker_id > 0))
        cache.put(PODS, pod | {"metadata": pod["metadata"] | metadata_of(pod_name)})


def metadata_of(name: str) -> Json:
    return {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"}
