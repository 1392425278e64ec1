"""The TPUSuspect resource. Every namespace's failures go into it, so it holds nothing of anybody's work."""

from collections import defaultdict
from enum import Enum

from pydantic import Field

from tpusystem.api.common import Metadata, Model, Timestamp, rules
from tpusystem.model import labels

KIND = "TPUSuspect"
PLURAL = "tpususpects"
KEPT_DAYS = 14
MOST_EVIDENCE = 32

_MOST_WEIGHT_OF_A_TEAM = 3
_FIXED = rules(
    {"rule": "self == oldSelf", "message": "A record is about one piece of hardware. Make another."}
)


class HardwareKind(str, Enum):
    NODE = "Node"
    POOL = "Pool"
    CUBE = "Cube"


class Verdict(str, Enum):
    CONFIRMED = "Confirmed"
    CLEARED = "Cleared"


class SuspectState(str, Enum):
    SUSPECTED = "Suspected"
    CONFIRMED = "Confirmed"
    CLEARED = "Cleared"


class Witness(str, Enum):
    CLUSTER = "Cluster"
    CHECKS = "Checks"
    RUN = "Run"


class Hardware(Model):
    kind: HardwareKind
    """What it is."""
    id: str
    """The machine's or the cube's own id, which a new machine of the same name does not have."""
    location: str
    """The name of its node or node pool."""


class Incident(Model):
    id: str
    """Is the same in every record that this failure went into."""
    time: Timestamp
    """When it happened."""
    reason: str
    """The kind of failure."""
    witness: Witness
    """Who saw it: Kubernetes or GKE, the checks, or a run. The last two ran in the team's own pods."""
    detail: str | None = None
    """The check, the chip or the link. It never quotes a program."""
    among: int = 1
    """How many pieces of hardware share the blame."""


class Evidence(Incident):
    location: str
    """The name that the node or node pool had then."""
    team: str
    """Stands for the namespace. It is the same within one record only, and does not reveal the name."""


class UnfiledIncident(Incident):
    hardware: tuple[Hardware, ...]
    """What it counts against."""
    withdrawn: bool | None = None
    """True if it turned out to be the program's fault, and is to be taken out of the records."""


class SuspectSpec(Model):
    """The spec identifies the hardware, and holds an administrator's decision about it."""

    kind: HardwareKind = Field(json_schema_extra=_FIXED)
    """The kind of hardware."""
    id: str = Field(min_length=1, max_length=253, json_schema_extra=_FIXED)
    """Identifies the hardware. A cube's is its `gke-tpu-partition-4x4x4-id` label. A node's is the first that
    exists of its labels `gce-topology-host` and `gke-tpu-partition-2x2x1-id`, its instance id and its UID. A
    pool's is a hash of its nodes' ids."""
    verdict: Verdict | None = None
    """`Confirmed` marks the hardware as bad, so that no system is placed on it. `Cleared` means that its
    failures so far no longer count."""


class SuspectStatus(Model):
    """What the operator has gathered."""

    observed_generation: int = Field(default=-1, json_schema_extra={"default": -1})
    """The generation of the spec that this status describes."""
    state: SuspectState | None = None
    """A new failure makes cleared hardware Suspected again."""
    location: str | None = None
    """The name of its node or node pool, when it was last seen."""
    gone: bool | None = None
    """True while the hardware is not in the cluster. Another machine may have its name."""
    failures: int = 0
    """The failures that count."""
    teams: int = 0
    """From how many namespaces they came."""
    cleared_at: Timestamp | None = None
    """Failures before this do not count."""
    expires_at: Timestamp | None = None
    """When the record is deleted. That of confirmed hardware stays while the hardware is in the cluster."""
    evidence: tuple[Evidence, ...] = ()
    """The latest failures, the oldest first."""

    @property
    def counted(self) -> list[Evidence]:
        return [one for one in self.evidence if one.time > (self.cleared_at or 0)]


class TPUSuspect(Model):
    """A record of the failures of one node, node pool or cube, across all systems that used it."""

    metadata: Metadata
    spec: SuspectSpec
    status: SuspectStatus = SuspectStatus()

    @property
    def state(self) -> SuspectState:
        """A verdict holds at once, before the operator has written it into status."""
        if self.spec.verdict is Verdict.CONFIRMED:
            return SuspectState.CONFIRMED
        is_just_cleared = self.spec.verdict and self.status.observed_generation != self.metadata.generation
        is_cleared = is_just_cleared or (self.status.cleared_at and not self.status.counted)
        return SuspectState.CLEARED if is_cleared else SuspectState.SUSPECTED

    @property
    def weight(self) -> float:
        """How much speaks against it. One team counts only so far, however often it fails."""
        by_team: dict[str, float] = defaultdict(float)
        for one in self.status.counted:
            by_team[one.team] += 1 / max(one.among, 1)
        return sum(min(weight, _MOST_WEIGHT_OF_A_TEAM) for weight in by_team.values()) or 1


def record_name(kind: HardwareKind, hardware_id: str) -> str:
    return f"{kind.value.lower()}-{labels.digest(hardware_id, 12)}"
