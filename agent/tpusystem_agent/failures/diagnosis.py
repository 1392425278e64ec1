"""Reads an error or an exit, and says whether it was this worker's own or a consequence of a peer's."""

import errno
import re
import signal
from dataclasses import dataclass

from tpusystem.model.reports import MESSAGE_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.failures import chips, tracebacks
from tpusystem_agent.failures.exit_note import Note

_BUSY = re.compile(
    r"already in use|(/dev/(vfio|accel)\S*|Couldn't mmap).*(resource busy|in use)", re.IGNORECASE
)
_INACCESSIBLE = re.compile(
    r"Couldn't mmap"
    r"|(/dev/(vfio|accel)|VFIO_|iommu).*(Permission denied|not permitted|Cannot allocate memory)",
    re.IGNORECASE,
)
_NO_TPU = re.compile(
    r"No jellyfish device|No TPU|Failed to open libtpu|libtpu\.so.*cannot open"
    r"|Backend 'tpu' is not in the list|Unknown backend:? '?tpu",
    re.IGNORECASE,
)
# A program's own ConnectionResetError, from a database say, matches none of these.
_CAUSED_BY_A_PEER = re.compile(
    r"coordination[ _]?service|\bgloo\b(?!\]|/transport/tcp/device)|Gloo \w+ failed"
    r"|Shutdown barrier|Barrier (timed out|failed)|GetKeyValue\(\) timed out|topolog(y|ies) failed"
    r"|Failed to discover ICI network topology",
    re.IGNORECASE,
)
_ABORTED_BY_JAX = "JAX distributed service detected fatal errors"
_TRACEBACK = tracebacks.HEADING
_FROM_JAX = re.compile(r"[\w.]*(Jax|Xla)RuntimeError: ")
_RAISED = re.compile(r"^[A-Za-z_][\w.]*(: .*)?$", re.MULTILINE)
# What Python and the shells say of a mistyped name.
_NOT_FOUND = re.compile(
    r"can't open file .*|No module named .*|\S+: (command not found|not found|No such file or directory)$"
)
_QUOTED = 400
_ABRUPTLY = "ended abruptly, by a signal or a crash in native code"
_ABORTED = (-signal.SIGABRT, 128 + signal.SIGABRT)


@dataclass(frozen=True)
class Ending:
    """How the recorded process left Python."""

    status: int
    error: str
    """The exception that ended it, if one did."""
    runtime_error: str
    """JAX's own words, whatever the program made of them."""
    wait_failed: bool
    last_launch_is_known: bool


def of_runtime_error(error: str) -> Fault:
    """Describes an exception while joining, opening the chips or checking them."""
    detail = " ".join(error.split())[:MESSAGE_LIMIT]
    if _BUSY.search(error):
        message = f"could not open its chips: another process holds them. libtpu said: {detail}"
        return Fault(Reason.DEVICE_BUSY, Evidence.OWN, message[:MESSAGE_LIMIT])
    if _INACCESSIBLE.search(error):
        message = f"could not open or map its chips. {chips.describe_access()} libtpu said: {detail}"
        return Fault(Reason.DEVICE_INACCESSIBLE, Evidence.OWN, message[:MESSAGE_LIMIT])
    if _NO_TPU.search(error):
        return Fault(Reason.NO_DEVICES, Evidence.OWN, f"found no TPU: {detail}")
    if _CAUSED_BY_A_PEER.search(error):
        return Fault(Reason.PEER_LOST, Evidence.VICTIM, f"lost touch with its peers: {detail}")
    return Fault(Reason.INITIALIZATION_FAILED, Evidence.OWN, f"failed to initialize: {detail}")


def of_agent_error(error: BaseException, is_program: bool) -> Fault:
    """Describes an exception in the agent itself."""
    reason = Reason.RUNTIME_CRASHED if is_program else Reason.INITIALIZATION_FAILED
    doing = "watch its program" if is_program else "start its processes"
    return Fault(reason, Evidence.OWN, f"could not {doing}: {_with_advice(error)}"[:MESSAGE_LIMIT])


def of_start_error(error: Exception) -> Fault:
    """Describes a run whose files could not be written, or whose command could not be executed."""
    # These are the codes that a shell would give.
    code = 127 if isinstance(error, FileNotFoundError) else 126 if isinstance(error, OSError) else 1
    message = f"could not start the command: {_with_advice(error)}"[:MESSAGE_LIMIT]
    return Fault(Reason.START_FAILED, Evidence.OWN, message, exit_code=code)


def _with_advice(error: BaseException) -> str:
    text = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{text}. Free some of the node's disk, or have runs write to a volume"
    return text


def of_exit(
    status: int, output: str, is_program: bool, out_of_memory: bool, ending: Ending | None = None
) -> Fault:
    """Describes an exit that nobody asked for. `status` is the exit code, or minus the signal."""
    if ending and ending.status and status in _ABORTED:
        # It was failing already when the coordinator's exit made JAX abort it.
        status = ending.status
    name = _signal_name(-status) if status < 0 else None
    how = _how(status)
    subject = "program" if is_program else "runtime"
    last_output = output.rpartition(_TRACEBACK)[2]
    if out_of_memory:
        reason, evidence, message = (
            Reason.OUT_OF_MEMORY,
            Evidence.OWN,
            f"ran out of memory: its {subject} {how}",
        )
    elif status == -signal.SIGKILL:
        reason, evidence = Reason.RUNTIME_CRASHED, Evidence.OUTSIDE
        message = f"had its {subject} killed from outside, by SIGKILL"
    elif (
        is_program
        and "Unable to initialize backend 'tpu'" in last_output
        and not _CAUSED_BY_A_PEER.search(last_output)
    ):
        # The chips could not be opened, so the program had not done anything yet.
        cause = of_runtime_error(last_output.rpartition("Unable to initialize backend 'tpu'")[2])
        infrastructure = cause.reason is not Reason.INITIALIZATION_FAILED
        reason = cause.reason if infrastructure else Reason.PROGRAM_FAILED
        evidence, message = Evidence.OWN, cause.message
    elif _is_victim(status, output, ending):
        reason, evidence, message = Reason.PEER_LOST, Evidence.VICTIM, f"lost touch with its peers and {how}"
    else:
        reason = Reason.PROGRAM_FAILED if is_program else Reason.RUNTIME_CRASHED
        evidence, message = Evidence.OWN, how if is_program else f"lost its runtime, which {how}"
        if error := _error_behind(status, output, ending):
            message += f": {_shortened(error)}"
    return Fault(reason, evidence, message, output, exit_code=128 - status if name else status, signal=name)


def of_disappearance(output: str, out_of_memory: bool) -> Fault:
    """Describes a process that left no exit note, under a wrapper that has hidden its exit code."""
    if out_of_memory:
        return of_exit(-signal.SIGKILL, output, is_program=True, out_of_memory=True)
    if _ABORTED_BY_JAX in output.rpartition(_TRACEBACK)[2]:
        return of_exit(-signal.SIGABRT, output, is_program=True, out_of_memory=False)
    return Fault(Reason.PROGRAM_FAILED, Evidence.OWN, _ABRUPTLY, output)


def how_it_ended(note: Note) -> str:
    """Completes a sentence that begins with the name of a process that has failed."""
    if not note.status:
        return note.unfinished or _ABRUPTLY
    return _how(note.status) + (f": {_shortened(note.error)}" if note.error else "")


def _shortened(error: str) -> str:
    return error if len(error) <= _QUOTED else f"{error[:_QUOTED]} [...]"


def _how(status: int) -> str:
    return f"was ended by {_signal_name(-status)}" if status < 0 else f"exited with code {status}"


def _error_behind(status: int, output: str, ending: Ending | None) -> str | None:
    # The last traceback in the output may be that of a later command in the same script.
    if ending and ending.error and status == ending.status:
        return ending.error
    if status == 1 and _TRACEBACK in output and (raised := _RAISED.search(output.rpartition(_TRACEBACK)[2])):
        return raised[0]
    missing = _NOT_FOUND.search(output.rstrip().rpartition("\n")[2]) if status in (1, 2, 127) else None
    return missing[0] if missing else None


def _is_victim(status: int, output: str, ending: Ending | None) -> bool:
    """The recorder counts for more than the output, where a program can wrap or imitate JAX's errors."""
    if ending and ending.status:
        if ending.wait_failed or _CAUSED_BY_A_PEER.search(ending.runtime_error):
            return True
        if ending.last_launch_is_known:
            return False
    # A program that prints its exception and calls os._exit has told the recorder nothing.
    from_jax = filter(_FROM_JAX.match, tracebacks.last_chain(output))
    if not ending and _TRACEBACK in output and any(map(_CAUSED_BY_A_PEER.search, from_jax)):
        return True
    last_output = output.rpartition(_TRACEBACK)[2]
    # Before a deliberate exit, the same words are only somebody's log line.
    died_of_an_error = status in _ABORTED or (status == 1 and _TRACEBACK in output)
    return _ABORTED_BY_JAX in last_output or (
        died_of_an_error and bool(_CAUSED_BY_A_PEER.search(last_output))
    )


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
