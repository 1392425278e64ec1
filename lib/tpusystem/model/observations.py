"""What one worker has measured for the findings. It travels in reports, so fields are only added.

A worker knows only its own host. The operator compares the hosts, and words the findings.
"""

import base64
import math
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

MOST_FUNCTIONS = 3
MOST_SAMPLES_OF_A_FUNCTION = 8
MOST_ARRAYS_IN_A_SET = 2048
MOST_DEVICES = 16
MOST_FOLDERS = 3
MOST_PLACES = 6
MOST_ACCUSED = 32
NAME_LIMIT = 100
CHECKSUMS_LIMIT = 4096
DETAILS_LIMIT = 16 * 1024
NAMES_LIMIT = 32 * 1024
DETAIL_BYTES = 2
"""Of each array's own checksum."""
EARLY_CALLS = 4
"""Each of a function's first calls is sampled, whatever that costs."""


class Role(str, Enum):
    """What a set of arrays is to its function. It is the first letter of the set's key."""

    FIRST_STATE = "f"
    """The state that its first call was given. State is what comes out again in the same shape."""
    STATE = "s"
    OTHER_INPUT = "i"


class Checksum(NamedTuple):
    """Of one set of arrays. All devices with the same `arrays` and `place` must have the same `value`."""

    arrays: str
    place: str
    """Which part of the arrays these devices hold."""
    value: str
    devices: int
    """A mask of the host's devices."""


def pack_checksums(checksums: Iterable[Checksum]) -> str:
    """One string, because the operator keeps the samples of thousands of hosts, and reads each only once."""
    return " ".join(".".join(map(str, one)) for one in checksums)


def unpack_checksums(text: str) -> list[Checksum]:
    fields = (one.split(".") for one in text.split())
    sound = (one for one in fields if len(one) == len(Checksum._fields) and one[0] and one[3].isdecimal())
    return [Checksum(one[0], one[1], one[2], int(one[3][:5]) % (1 << MOST_DEVICES)) for one in sound]


def pack_names(names: str) -> str:
    return base64.b64encode(zlib.compress(names.encode(errors="replace"))).decode()


def unpack_names(packed: str) -> Sequence[str]:
    with suppress(ValueError, zlib.error):
        most = MOST_ARRAYS_IN_A_SET * (NAME_LIMIT + 1)
        return (
            zlib.decompressobj()
            .decompress(base64.b64decode(packed), most)
            .decode(errors="replace")
            .split("\n")
        )
    return ()


@dataclass(frozen=True)
class Batch:
    """The inputs that are split among the hosts, and have changed since the last sample."""

    name: str
    """Of the largest."""
    rows: int
    """Its rows on all hosts together."""
    place: str
    """Which part this host holds. Under tensor parallelism, several hosts hold the same."""
    content: str


@dataclass(frozen=True)
class Sample:
    """Every host counts a function's calls alike, so `key` and `call` name the same moment on all."""

    key: str
    function: str
    call: int
    launch: int
    checksums: str = ""
    batch: Batch | None = None


@dataclass(frozen=True)
class NotFinite:
    function: str
    output: str
    is_nan: bool
    finite_launch: int
    """The last launch after which it was seen to be finite, or 0."""
    launch: int
    """The first after which it was seen not to be."""
    call: int = 0
    """The function's, at that launch."""


@dataclass(frozen=True)
class Recompiling:
    function: str
    count: int
    share: float
    """Of the time since it was first compiled."""
    change: str = ""
    """The argument that changed last, with its two shapes. Empty if none did."""


@dataclass(frozen=True)
class InputWait:
    share: float
    """Of the recent time, in which the devices had nothing to do."""
    seconds: float
    """In the whole attempt."""
    place: str = ""
    place_share: float = 0
    """Of the wait."""


@dataclass(frozen=True)
class Growth:
    used: int
    limit: int
    bytes_per_second: float
    seconds: float
    """For how long it has been growing."""

    @property
    def seconds_left(self) -> float:
        return max(self.limit - self.used, 0) / max(self.bytes_per_second, 1)


@dataclass(frozen=True)
class Folder:
    path: str
    size: int
    earlier_run: str = ""
    """The earlier run that left most of it."""
    earlier_size: int = 0
    """What all earlier runs left of it."""


class AccusationKind(str, Enum):
    CHIP = "Chip"
    NETWORK = "Network"
    HOST = "Host"
    """It has not fed its chips, or has failed."""
    PROGRAM = "Program"
    UNKNOWN = "Unknown"


@dataclass(frozen=True)
class Accusation:
    """Megascale's digest of a hang, which the coordinator's libtpu logs for all hosts."""

    kind: AccusationKind
    words: str
    hosts: tuple[str, ...] = ()
    """The names and addresses in its list of culprits."""


@dataclass(frozen=True)
class Observations:
    samples: tuple[Sample, ...] = ()
    not_finite: NotFinite | None = None
    recompiling: Recompiling | None = None
    input_wait: InputWait | None = None
    places: dict[str, float] = field(default_factory=dict)
    """Where the thread that launches has spent most of its recent time, as hashes with their shares."""
    memory: Growth | None = None
    hbm: Growth | None = None
    disk: Growth | None = None
    folders: tuple[Folder, ...] = ()
    """The largest, once the pod has used half of its disk."""
    accusation: Accusation | None = None
    differs_within_the_host: bool = False
    """A sample has shown a difference between its own devices. That should not wait for a report."""

    # The rest is sent only when the program has ended or is asked about.
    devices: tuple[str, ...] = ()
    details: dict[str, str] = field(default_factory=dict)
    """By a checksum's value: the checksums of its single arrays, in base64."""
    names: dict[str, str] = field(default_factory=dict)
    """By a set's key: the names of its arrays, as `pack_names` gives them. Only process 0 sends these."""


def kind_of(observations: Observations | None) -> tuple[object, ...]:
    """A change in this value is reported at once. Any other change waits for the next report."""
    seen = observations or Observations()
    present = seen.recompiling, seen.input_wait, seen.memory, seen.hbm, seen.disk, seen.accusation
    has_early_calls = any(sample.call >= EARLY_CALLS for sample in seen.samples)
    # Each eighth more, roughly. The pod may be evicted before its next report.
    folders = int(8 * math.log(sum(folder.size for folder in seen.folders) + 1))
    return *map(bool, present), seen.not_finite, seen.differs_within_the_host, has_early_calls, folders
