"""The names of what the operator creates. They follow from status, so creating twice makes one pod."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tpusystem.api.common import Metadata
from tpusystem.api.system_status import PodSet
from tpusystem.model import cubes, labels

# Leaves room for the slice, the worker and the suffix within a host name's 63 characters.
_STEM_LENGTH = 40
_SUFFIX_LENGTH = 7
_SLICE_SUFFIX_LENGTH = 12
_SUFFIX = f"[0-9a-f]{{{_SUFFIX_LENGTH}}}"
_POD_NAME = re.compile(f"(.+)-([0-9]{{1,4}})-([0-9]{{1,4}})-({_SUFFIX})")


class PodName(NamedTuple):
    stem: str
    slice_id: int
    worker_id: int
    suffix: str


@lru_cache(maxsize=4096)
def stem(system_name: str) -> str:
    return labels.shorten(system_name, _STEM_LENGTH).replace(".", "-")


@lru_cache(maxsize=4096)
def suffix(uid: str, serial: int) -> str:
    return labels.digest(f"{uid}/{serial}", _SUFFIX_LENGTH)


def pod_name(system: Metadata, pods: PodSet, slice_id: int, worker_id: int) -> str:
    serial = pods.serial
    if pods.replaced:
        serial = pods.replaced.get(f"{slice_id}/{worker_id}") or pods.replaced.get(str(slice_id), serial)
    return f"{stem(system.name)}-{slice_id}-{worker_id}-{suffix(system.uid, serial)}"


def read_pod_name(name: str) -> PodName | None:
    """None unless we could have given it. Unlike a label, a name cannot be edited."""
    match = _POD_NAME.fullmatch(name)
    return PodName(match[1], int(match[2]), int(match[3]), match[4]) if match else None


def pod_set_name(system: Metadata, pods: PodSet) -> str:
    return f"{stem(system.name)}-{suffix(system.uid, pods.serial)}"


def is_in_pod_set(pod: str, pod_set: str) -> bool:
    name = read_pod_name(pod)
    return name is not None and re.fullmatch(f"{re.escape(name.stem)}-{_SUFFIX}", pod_set) is not None


def slice_name(system: Metadata, serial: int, partitions: Sequence[str]) -> str:
    """It is unique in the cluster. A restored status may repeat a serial, but not with other partitions."""
    unique = labels.digest(f"{system.uid}/{serial}/{partitions}", _SLICE_SUFFIX_LENGTH)
    start = f"tpus-{stem(system.name)}"[: cubes.LONGEST_SLICE_NAME - _SLICE_SUFFIX_LENGTH - 1]
    return f"{start}-{unique}"


def agent_config_map(system: Metadata, agent: str) -> str:
    return f"{stem(system.name)}-agent-{labels.digest(system.uid + agent)}"


def operator_config_map(system: Metadata) -> str:
    return f"{stem(system.name)}-operator-{labels.digest(system.uid)}"
