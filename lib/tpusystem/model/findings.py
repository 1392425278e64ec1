"""The kinds of finding: ways in which a run that moves is wrong or wasteful."""

from enum import Enum


class FindingReason(str, Enum):
    REPLICAS_DIFFER = "ReplicasDiffer"
    """Copies of an array that should be equal are not."""
    SAME_DATA = "SameData"
    """Hosts that should feed different rows feed the same."""
    NOT_FINITE = "NotFinite"
    """The loss or the weights have become NaN or infinite."""
    RECOMPILING = "Recompiling"
    """A step is compiled again and again."""
    INPUT_BOUND = "InputBound"
    """The chips wait for all hosts alike."""
    MEMORY_GROWING = "MemoryGrowing"
    """A host's memory, or a chip's, creeps towards its limit."""
    DISK_FILLING = "DiskFilling"
    """A pod's disk fills up, or has."""
