"""What one worker is doing now. As with orders, fields are only ever added, each with a default."""

import re
from dataclasses import dataclass, field
from enum import Enum, IntEnum

from tpusystem.model import observations, records, training
from tpusystem.model.curves import PackedCurves
from tpusystem.model.deep_checks import DeepCheckReport
from tpusystem.model.hosts import HostDevices
from tpusystem.model.observations import Observations
from tpusystem.model.records import Record, Usage
from tpusystem.model.training import Training

OUTPUT_LIMIT = 4096
STACK_LIMIT = 4096
MESSAGE_LIMIT = 1024
MOST_NOTICES = 16
EXCERPT_LIMIT = 12 * 1024
SMALL_OUTPUTS_LIMIT = 32 * 1024
FIRST_IMPORTS_LIMIT = 8 * 1024
MOST_HELD_RUNS = 1000
NEW_PODS = "New pods get this release's: shut the system down and start it again."
"""Follows a sentence about an agent that is too old."""
LIBTPU_LOG_HEADING = "From libtpu's log:"
"""In a fault's output, the line that ends the process's own."""

_BOOT = re.compile("[0-9a-f]{1,16}")


class Stage(IntEnum):
    """How far a worker has come. When an epoch hangs, those furthest behind are holding it up."""

    IMPORTING = 0
    JOINING = 10
    OPENING = 20
    CHECKING_ALONE = 30
    CHECKING_TOGETHER = 40
    VERIFIED = 50
    RUNNING = 60


class Evidence(IntEnum):
    """What a fault says about who is to blame. A higher kind outranks a lower one."""

    VICTIM = 0
    SILENT = 10
    OWN = 20
    OUTSIDE = 30


class Reason(str, Enum):
    RUNTIME_CRASHED = "RuntimeCrashed"
    WORKER_UNRESPONSIVE = "WorkerUnresponsive"
    DEVICE_BUSY = "DeviceBusy"
    DEVICE_INACCESSIBLE = "DeviceInaccessible"
    DEVICE_COUNT_MISMATCH = "DeviceCountMismatch"
    NO_DEVICES = "NoDevices"
    TOPOLOGY_MISMATCH = "TopologyMismatch"
    CHECK_FAILED = "CheckFailed"
    INITIALIZATION_FAILED = "InitializationFailed"
    INITIALIZATION_TIMED_OUT = "InitializationTimedOut"
    PEER_LOST = "PeerLost"
    NODE_LOST = "NodeLost"
    SLICE_FAILED = "SliceFailed"
    PREEMPTED = "Preempted"
    MAINTENANCE = "Maintenance"
    POD_DELETED = "PodDeleted"
    POD_EVICTED = "PodEvicted"
    AGENT_RESTARTED = "AgentRestarted"
    OUT_OF_MEMORY = "OutOfMemory"
    OUT_OF_DISK = "OutOfDisk"
    PYTHON_MISSING = "PythonMissing"
    JAX_MISSING = "JaxMissing"
    PROGRAM_FAILED = "ProgramFailed"
    START_FAILED = "StartFailed"
    JOINED_TWICE = "JoinedTwice"
    TPU_FAULT = "TPUFault"
    NEVER_EXITED = "NeverExited"
    # The operator finds these by comparing the workers' records.
    HOST_STUCK = "HostStuck"
    HOST_LEFT = "HostLeft"
    PROGRAMS_DIVERGED = "ProgramsDiverged"
    ALL_WAITING = "AllWaiting"


class NoticeReason(str, Enum):
    THREAD_DIED = "ThreadDied"
    RECORDER_OFF = "RecorderOff"
    FILES_LOST = "FilesLost"
    VARIABLE_IGNORED = "VariableIgnored"
    NOT_PRELOADED = "NotPreloaded"
    UNKNOWN_JAX = "UnknownJAX"
    OUTPUTS_HELD = "OutputsHeld"
    PROCESS_FAILED = "ProcessFailed"
    NOT_EXITING = "NotExiting"
    LEFT_IN_BACKGROUND = "LeftInBackground"
    CUT_SHORT = "CutShort"
    FOLDER_NOT_SHARED = "FolderNotShared"
    CHECKPOINT_NOT_SAVED = "CheckpointNotSaved"
    CHECKPOINT_PASSED_OVER = "CheckpointPassedOver"
    NOT_SAMPLED = "NotSampled"
    SILENT_CORRUPTION = "SilentCorruption"
    NOT_REACHABLE = "NotReachable"
    REQUESTS_NOT_SEEN = "RequestsNotSeen"


@dataclass(frozen=True)
class Fault:
    reason: Reason
    evidence: Evidence
    message: str
    """Completes a sentence that begins with the worker's name."""
    output: str = ""
    exit_code: int | None = None
    signal: str | None = None
    check: str | None = None
    address: str | None = None
    """Of the host that libtpu blames, without a port."""


@dataclass(frozen=True)
class Notice:
    """Something that the run's user should know, and that stops nothing."""

    reason: NoticeReason
    message: str
    """Completes a sentence that begins with the worker's name."""


@dataclass(frozen=True)
class Attempt:
    """The attempt of a run that this epoch has started."""

    uid: str
    number: int
    succeeded: bool = False
    """It exited 0 without having been asked to stop."""
    quiet: bool = False
    warning: str | None = None
    waiting_for: str | None = None
    """What holds its start up, once that has taken a while. Completes "It is waiting for ..."."""
    notices: tuple[Notice, ...] = ()
    prepared: bool = False
    awaits_peers: bool = False
    """It is prepared, and starts once all are."""
    has_files: bool = False
    """The run has written files that are only on this pod's disk."""
    paused_at: str | None = None
    """The line of the program at which it waits for a debugger."""
    session_end: str | None = None
    """Why a session is over, whatever its processes go on to do. Completes "The session ended, because"."""
    import_seconds: int = 0
    """Spent on importing installed packages, if that is enough for priming to be worth while."""
    returned: bool = False
    """The program's main thread has returned without an error, and its process has not exited."""
    saved: bool = False
    """It ended unfinished, after it had saved something that the next attempt may go on from."""
    ready: bool = False
    """The program serves, and is ready for requests."""
    has_served: bool = False
    """It has been ready at some time."""
    idle: bool = False
    """It is ready, and has no request to answer."""


@dataclass(frozen=True)
class Excerpt:
    """The start and the end of an attempt's stored log."""

    uid: str
    attempt: int
    data: str
    """As `excerpts.pack` gives it."""


@dataclass(frozen=True)
class Held:
    """What this pod's disk alone has of one run's outputs. Both are 0 until its attempt has ended."""

    size: int = 0
    unfetched: int = 0


@dataclass(frozen=True)
class PackedOutputs:
    """All of them, if they are small enough to travel with the run."""

    uid: str
    attempt: int
    size: int
    data: str
    """As `small_outputs.pack` gives it."""


def new_boot(now: float) -> str:
    return f"{int(now * 1000):011x}"


def boot_time(boot: str | None) -> float:
    """By the host's clock."""
    return int(boot, 16) / 1000 if boot and _BOOT.fullmatch(boot) else 0


@dataclass(frozen=True)
class Report:
    boot: str
    """Names one start of the agent's container. A later start sorts after an earlier one."""
    sequence: int = 0
    simulated: bool = False
    terminating: bool = False
    epoch: int = 0
    stage: Stage = Stage.IMPORTING
    stopping: bool = False
    ended: bool = False
    """This epoch's processes are gone, and it will start no more."""
    host: HostDevices | None = None
    check_round: int = 0
    checked_round: int = -1
    rates: dict[str, float] = field(default_factory=dict)
    attempt: Attempt | None = None
    fault: Fault | None = None
    stack_request: str = ""
    stack: str = ""
    ended_at: float | None = None
    """When this epoch's processes were gone, by the host's clock. The operator may hear of it much later."""
    record: Record | None = None
    """Of this epoch's program, as it was until the order to stop. Before any epoch, the one that the
    container's last start left behind."""
    survey: str | None = None
    """The survey that it answered last. None from an agent that has no recorder."""
    usage: Usage | None = None
    visited: bool = False
    """Somebody has a shell, a command or a copy going in the pod."""
    excerpt: Excerpt | None = None
    """Before any epoch, of the attempt that the container's last start left behind."""
    numbers: dict[str, str] = field(default_factory=dict)
    """The latest that this epoch's program gave to `tpusystem.report`."""
    held: dict[str, Held] = field(default_factory=dict)
    """By `run_folders.short_uid`. A run stays here until an order releases it."""
    outputs: PackedOutputs | None = None
    agent: str = ""
    """The SHA-256 of the zip that this agent runs from. Agents that cannot update themselves send none."""
    updating_to: str = ""
    """The SHA-256 that it was last ordered to update to. It is cleared when the agent would try again."""
    update_failure: str | None = None
    """Why that update failed."""
    training: Training | None = None
    """Of this epoch's program, once it has used checkpoints or reported a step."""
    first_imports: str = ""
    """What the latest Primed program began by importing, from each slice's worker 0. Only agents read it."""
    observations: Observations | None = None
    """Of this epoch's program, for its findings."""
    curves: PackedCurves | None = None
    """Of this epoch's program, from JAX process 0."""
    deep_check: DeepCheckReport | None = None
    """Present once it has been ordered."""


def kind_of(report: Report) -> tuple[object, ...]:
    """Of the parts that change all the time. A change in this value is sent, and acted on, at once."""
    parts = records.kind_of(report.record), training.kind_of(report.training)
    return *parts, observations.kind_of(report.observations), report.numbers.keys()
