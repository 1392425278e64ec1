"""What a run's processes tell the supervisor: events, which they append to one file in the epoch's folder.

An event is one write, and takes no lock, so any thread, signal handler or forked child can send one. Every
Python process imports this module, so it needs nothing that is slow to import, not even `dataclasses`.
"""

import contextlib
import os
import time
from typing import TYPE_CHECKING, Any

from tpusystem_agent.ipc.environment import EPOCH_DIR

if TYPE_CHECKING:
    from dataclasses import dataclass as _with_fields
else:

    def _with_fields(kind):
        return kind


FILE = "events"
READ_MARK = "events.read"
"""This file holds the offset up to which the supervisor has read."""
MOST_UNREAD_BYTES = 2 << 20
"""Events are dropped while this much is unread. The second half is kept for the exits of JAX processes."""
TEXT_LIMIT = 1000

THREAD_DIED = "ThreadDied"
RECORDER_OFF = "RecorderOff"
NOT_PRELOADED = "NotPreloaded"
FOLDER_NOT_SHARED = "FolderNotShared"
NOT_EXITING = "NotExiting"
UNKNOWN_JAX = "UnknownJAX"
CHECKPOINT_NOT_SAVED = "CheckpointNotSaved"
CHECKPOINT_PASSED_OVER = "CheckpointPassedOver"
NOT_SAMPLED = "NotSampled"

RUNNING = "running"
HELD = "held"
"""The main thread has returned, and Python waits for other threads."""
RETURNED = "returned"
ENDED = "ended"
REPLACED = "replaced"
"""The process has called `exec`."""

IMPORT, OPEN_CHIPS, JOIN = "import", "open chips", "join"


class Event:
    pid: int
    time: float
    """In seconds since the host booted. Both are filled in when it is sent."""

    def __init__(self, *values: Any, **named: Any) -> None:
        vars(self).update(zip(type(self).__annotations__, values, strict=False), **named)


@_with_fields
class Started(Event):
    """A Python process has our hooks."""


@_with_fields
class Warned(Event):
    reason: str
    """The value of a `NoticeReason`."""
    message: str
    replaces: bool
    """If not, the first message with that reason stays."""


@_with_fields
class JoinRefused(Event):
    """A process has failed because another of its host had joined already."""

    message: str


@_with_fields
class SessionEnded(Event):
    cause: str


@_with_fields
class CanSave(Event):
    """The program has made a checkpointer."""


@_with_fields
class CheckpointSaved(Event):
    step: int
    launch: int
    in_memory: bool
    began: float
    """When its state was taken, on the clock of `time`."""
    blocked_since: float
    """The seconds for which checkpoints have blocked the program since then."""


@_with_fields
class CheckpointRead(Event):
    step: int


@_with_fields
class BlockedOnCheckpoint(Event):
    seconds: float


@_with_fields
class Sampled(Event):
    """`model/observations.py` explains the fields of this event and of the next seven."""

    key: str
    function: str
    call: int
    launch: int
    weight: int
    """The bytes that it has read on each device."""
    checksums: str
    details: str
    """Pairs of a value and its details, with a dot in each and spaces between them."""
    batch_name: str
    batch_rows: int
    batch_place: str
    batch_content: str


@_with_fields
class ArraysNamed(Event):
    key: str
    names: str


@_with_fields
class DevicesNamed(Event):
    names: tuple[str, ...]


@_with_fields
class NotFiniteSeen(Event):
    function: str
    output: str
    is_nan: bool
    finite_launch: int
    launch: int
    call: int


@_with_fields
class CompiledAgain(Event):
    function: str
    count: int
    share: float
    change: str


@_with_fields
class WaitedForInput(Event):
    share: float
    seconds: float
    place: str
    place_share: float


@_with_fields
class SpentTime(Event):
    places: dict[str, float]


@_with_fields
class HbmRead(Event):
    used: int
    limit: int


@_with_fields
class ImportsTook(Event):
    seconds: int


@_with_fields
class StepLearnt(Event):
    step: tuple[Any, ...]
    """The fields of a priming `Step`."""


@_with_fields
class LearningEnded(Event):
    reason: str
    """Why no later import can be primed. Follows "because"."""


@_with_fields
class Paused(Event):
    """A thread waits in a debugger."""

    thread: int
    place: str


@_with_fields
class Resumed(Event):
    thread: int


@_with_fields
class Serves(Event):
    """A service of the process's control socket has opened or closed."""

    service: str
    is_open: bool


@_with_fields
class SwallowsSigterm(Event):
    """The process has joined, and since then JAX takes SIGTERM."""

    has_handler: bool
    polls: bool
    """It asks JAX whether the signal has come, which it hears only together with all of its peers."""


@_with_fields
class UsesJax(Event):
    use: str
    """IMPORT, OPEN_CHIPS or JOIN."""
    program: str
    stage: str
    started_at: float
    ancestors: tuple[int, ...]


@_with_fields
class Reached(Event):
    stage: str
    program: str


@_with_fields
class LeftUnfinished(Event):
    """The process has ended threads or children that may have had work to do."""

    message: str


@_with_fields
class Exiting(Event):
    status: int
    """The exit code, or minus the signal."""
    error: str
    is_certain: bool
    """If not, those two are of the latest `sys.exit`, which may have been caught, and `Exited` follows."""
    is_uncaught: bool
    program: str
    started_at: float
    ancestors: tuple[int, ...]
    is_inline: bool
    """It is a `python -c`."""
    is_worker: bool
    """It is a fork, a worker of multiprocessing or one of our launchers, whose parent deals with its exit."""
    target: str
    """The script or the module, by which a second try is recognized. Empty if there is none."""
    is_meant_for_jax: bool
    """Its script imports JAX, or it could not start at all."""
    script: str
    path: tuple[str, ...]
    """Where the script's imports are looked for."""
    reaches_jax: bool = False
    """It knew that it had failed, and found JAX among those imports. The command may yet delete them."""


@_with_fields
class Exited(Event):
    status: int
    """The real exit code. It travels as the record's last byte, so that the C library can supply it."""


_sent: set[tuple[int, object]] = set()


def send(event: Event, is_vital: bool = False) -> None:
    """Nothing happens outside an epoch, or if the file cannot be written."""
    with contextlib.suppress(KeyError, OSError):
        file = os.open(path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if _has_room(file, MOST_UNREAD_BYTES if is_vital else MOST_UNREAD_BYTES // 2):
                os.write(file, head_of(event) + bytes([event.status if isinstance(event, Exited) else 0]))
        finally:
            os.close(file)


def send_once(event: Event, key: object = None) -> None:
    """A process sends only its first event of that kind and `key`, or its first warning with that reason."""
    if (sent := (os.getpid(), getattr(event, "reason", (type(event), key)))) not in _sent:
        _sent.add(sent)
        send(event)


def announce_process() -> None:
    """A launcher does this again in the epoch in which it becomes the program."""
    _sent.clear()
    send(Started())


def warn(reason: str, message: str, replaces: bool = False) -> None:
    (send if replaces else send_once)(Warned(reason, " ".join(message.split())[:TEXT_LIMIT], replaces))


def recorder_off_message(cause: str) -> str:
    return f"has its flight recorder off, because {cause}. Hangs are neither diagnosed nor timed out"


def path() -> str:
    return f"{os.environ[EPOCH_DIR]}/{FILE}"


def head_of(event: Event) -> bytes:
    """A record is a newline, a Python literal, a tab and one more byte. This is all but that byte.

    Because the newline comes first, a record that is torn does not spoil the next.
    """
    fields = vars(event) | {"pid": os.getpid(), "time": now()}
    return f"\n{(type(event).__name__, fields)!a}\t".encode()


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _has_room(file: int, limit: int) -> bool:
    size = os.fstat(file).st_size
    if size < limit:
        return True
    with open(f"{os.environ[EPOCH_DIR]}/{READ_MARK}", "rb") as mark:  # noqa: PTH123
        return size - int.from_bytes(mark.read(), "little") < limit
