"""The names of what the operator creates. They follow from status, so creating twice makes one pod."""

from collections.abc import Iterator
from functools import lru_cache

from tpusystem.api.common import Metadata
from tpusystem.api.system_status import PodSet
from tpusystem.model import labels

# Leaves room for the slice, the worker and the suffix within a host name's 63 characters.
_STEM_LENGTH = 40


@lru_cache(maxsize=4096)
def _stem(name: str) -> str:
    return labels.shorten(name, _STEM_LENGTH).replace(".", "-")


@lru_cache(maxsize=4096)
def _suffix(uid: str, serial: int) -> str:
    return labels.digest(f"{uid}/{serial}", 7)


def pod_name(system: Metadata, pods: PodSet, slice_id: int, worker_id: int) -> str:
    serial = pods.serial
    if pods.replaced:
        serial = pods.replaced.get(f"{slice_id}/{worker_id}") or pods.replaced.get(str(slice_id), serial)
    return f"{_stem(system.name)}-{slice_id}-{worker_id}-{_suffix(system.uid, serial)}"


def pod_names(system: Metadata, pods: PodSet, slices: int, hosts: int) -> Iterator[tuple[int, int, str]]:
    for slice_id in range(slices):
        for worker_id in range(hosts):
            yield slice_id, worker_id, pod_name(system, pods, slice_id, worker_id)


def pod_group(system: Metadata, pods: PodSet) -> str | None:
    """Also the name of the Workload that Kueue makes for the pods."""
    return f"{_stem(system.name)}-{_suffix(system.uid, pods.serial)}" if pods.queue else None


def agent_config_map(system: Metadata, agent: str) -> str:
    return f"{_stem(system.name)}-agent-{labels.digest(system.uid + agent)}"


def operator_config_map(system: Metadata) -> str:
    return f"{_stem(system.name)}-operator-{labels.digest(system.uid)}"
