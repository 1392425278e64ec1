"""What the flight recorder has seen of one worker's program. It travels in reports, so fields are only added.

Every time is a duration on the worker's own clock, so hosts' clocks need not agree.
"""

from dataclasses import dataclass
from enum import Enum

MOST_COMPUTATIONS = 32
MOST_RECENT_LAUNCHES = 128
"""This is more than a host can launch ahead of its devices."""
TEXT_LIMIT = 253
FEWEST_LATENESS_SAMPLES = 80
"""A `late_share` is based on at least this many samples."""


class ProcessState(str, Enum):
    ABSENT = "Absent"
    """No process of the program has used JAX yet."""
    UNRECORDED = "Unrecorded"
    """A process has used JAX, but the recorder is off."""
    ALIVE = "Alive"
    LEAVING = "Leaving"
    """It is exiting in order, or has, and will launch nothing more."""
    GONE = "Gone"
    """It has ended in any other way."""


class Outcome(str, Enum):
    UNKNOWN = "Unknown"
    PENDING = "Pending"
    FINISHED = "Finished"
    FAILED = "Failed"


@dataclass(frozen=True)
class Computation:
    name: str
    shapes: str
    """The shapes of its last few inputs, for people to read."""
    signature: str
    """A hash of its name and all of its inputs' shapes."""
    fingerprint: str = ""
    """The compiler's fingerprint. It covers constants, so it can differ between healthy hosts."""
    first_launch: int = 0


@dataclass(frozen=True)
class Wait:
    """A call to JAX's coordination service that returns only when peers have done their part."""

    what: str
    """Completes "It waits at ..."."""
    is_barrier: bool = False
    """Every process must arrive at it."""
    blocks_launches: bool = False
    """It blocks the thread that launches, and not a background thread."""
    failed: bool = False


@dataclass(frozen=True)
class Record:
    state: ProcessState = ProcessState.ABSENT
    process: int = 0
    """Counts the attempt's processes that have used JAX one after another. The rest is about the latest."""
    launches: int = 0
    """Counts the launches of computations that span all hosts."""
    last_launch: Outcome = Outcome.UNKNOWN
    finished_launches: int = 0
    """At least this many launches have finished."""
    barriers: int = 0
    """How many barriers the process has reached."""
    wait: Wait | None = None
    compiling: bool = False

    seconds_since_launch: float = 0
    quiet_seconds: float = 0
    """The time since it last launched, saw a launch finish, compiled or passed a barrier."""
    is_busy: bool = False
    """It is quiet, but its processes compute on the host."""
    suspicious: bool = False
    """It has been quiet for longer than its own pace explains."""
    overdue: bool = False
    """It has been quiet for the run's `hangTimeoutSeconds`."""

    program: str | None = None
    """The name of the computation that makes a step."""
    step_seconds: float | None = None
    late_share: float | None = None
    """The share of a usual step in which its devices are idle, waiting for its next launch."""

    seconds: float = 0
    """The time since the program started. The next two fields are parts of it."""
    starting_seconds: float = 0
    compiling_seconds: float = 0

    # The rest is sent only when the program is quiet, has ended or is asked about.
    computations: tuple[Computation, ...] = ()
    recent: tuple[int, ...] = ()
    """The latest launches as indices into `computations`, ending with launch number `launches`."""
    stack: str = ""
    place: str | None = None
    """The innermost line of the user's own code, as `next_batch, train.py:17`."""
    holds_gil: bool = False

    def launch(self, number: int) -> Computation | None:
        back = self.launches - number
        return self.computations[self.recent[-1 - back]] if 0 <= back < len(self.recent) else None


def kind_of(record: Record | None) -> tuple[object, ...]:
    """A change in this value is reported at once. Any other change waits for the next report."""
    record = record or Record()
    has_pace = record.late_share is not None
    return record.state, record.process, record.launches > 0, has_pace, record.suspicious, record.overdue


@dataclass(frozen=True)
class Usage:
    """What a worker's processes and chips are using. A value that could not be read is None."""

    cpu_cores: float | None = None
    memory_bytes: int | None = None
    hbm_bytes: int | None = None
    """The memory in use on its fullest device."""
    hbm_limit_bytes: int | None = None
    duty_cycle_percent: float | None = None
    """The mean over its chips."""
