"""Tells a failure of the TPU from a failure of the program, by what libtpu said."""

import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tpusystem.model.reports import LIBTPU_LOG_HEADING, MESSAGE_LIMIT, OUTPUT_LIMIT, Evidence, Fault, Reason
from tpusystem_agent.failures import tracebacks
from tpusystem_agent.failures.libtpu import words
from tpusystem_agent.failures.libtpu.words import Cause, SessionFailure

_SETTLED = (
    Reason.OUT_OF_MEMORY,
    Reason.START_FAILED,
    Reason.DEVICE_BUSY,
    Reason.DEVICE_INACCESSIBLE,
    Reason.NO_DEVICES,
)
# These are exit codes, because a shell wrapper passes on no signal.
_ENDED_BY_ANOTHER = [
    128 + number for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGKILL)
]

# Running out of HBM and passing a bad argument are the program's doing, whoever raises them.
_RUNTIME_ERROR = re.compile(
    r"[\w.]*(?:Jax|Xla)RuntimeError: (?!RESOURCE_EXHAUSTED|INVALID_ARGUMENT)"
    r"|RuntimeError: Unable to initialize backend 'tpu'"
)
_NATIVE_ERROR = re.compile(
    r"Check failed|terminate called|Assertion .* failed|double free|(free|malloc)\(\): "
    r"|Fatal Python error: (?!Aborted)"
)
_LAST_LINES = 10

_PREFIX = re.compile(r"^[IWEF]\d{4,8} [^\]]*\] ")
_ERROR = re.compile(r"[EF]\d{4,8} ")
# libtpu's signal handler writes RAW lines whoever crashed, and a healthy process lives through the others.
_NO_CLUE = re.compile(r"\] RAW: |metric server port|RESOURCE_EXHAUSTED|INVALID_ARGUMENT")

_MOST_QUOTED_LINES = 4
_QUOTED = 400


def explain(fault: Fault, log: str, ended_in_native_code: bool) -> Fault:
    """`log` is what libtpu has logged since the process started.

    `ended_in_native_code` means that it ended with no uncaught exception and no SystemExit.
    """
    errors = [line for line in log.splitlines() if _ERROR.match(line) and not _NO_CLUE.search(line)]
    if fault.evidence is Evidence.OUTSIDE or fault.reason in _SETTLED:
        return _quoting(fault, errors)
    ended_abruptly = ended_in_native_code and not _ends_with_a_traceback(fault.output)
    if failure := _session_failure(fault, log, ended_in_native_code, ended_abruptly):
        logged = [line for line in failure.lines if line in log]
        return _quoting(_of_session_failure(fault, failure), errors, logged)
    if errors and ended_abruptly and not _explains_itself(fault):
        clue = next((line for line in errors if line.startswith("F")), errors[-1])
        message = f"{_how(fault)} after libtpu logged an error: {_quote([clue])}"
        return _quoting(_tpu_fault(fault, Evidence.OWN, message), errors, [clue])
    return _quoting(fault, errors)


def _session_failure(fault: Fault, log: str, in_native_code: bool, abruptly: bool) -> SessionFailure | None:
    """The failure that ended the process. A program can print anything, so only some output counts."""
    said = list(_runtime_errors(fault))
    ended_by_libtpu = bool(said) or abruptly or fault.evidence is Evidence.VICTIM
    if in_native_code:
        said.append(fault.output.rpartition(tracebacks.HEADING)[2])
    logged = words.find(log)
    # A program's own crash ends the session too, so its log may speak of lost peers. It breaks no chip.
    if ended_by_libtpu or (logged and logged.cause is Cause.CHIPS):
        said.insert(0, log)
    return words.find("\n".join(said))


def _runtime_errors(fault: Fault) -> Iterator[str]:
    """Yields the errors of the TPU's runtime among the last exception and its causes."""
    # A fault with no exit code was reported by our own runtime, which put the exception in the message.
    if fault.exit_code is None and (reported := _RUNTIME_ERROR.search(fault.message)):
        yield fault.message[reported.start() :]
    yield from filter(_RUNTIME_ERROR.match, tracebacks.last_chain(fault.output))


def _ends_with_a_traceback(output: str) -> bool:
    """It does when a program prints its exception and calls os._exit."""
    return any(map(tracebacks.FRAME.match, output.splitlines()[-_LAST_LINES:]))


def _explains_itself(fault: Fault) -> bool:
    return (
        fault.reason not in (Reason.PROGRAM_FAILED, Reason.RUNTIME_CRASHED)
        or fault.exit_code in _ENDED_BY_ANOTHER
        or bool(_NATIVE_ERROR.search(fault.output))
    )


def _of_session_failure(fault: Fault, failure: SessionFailure) -> Fault:
    how, quote = _how(fault), _quote(failure.lines)
    # Only the start of a long line is quoted, and people and the operator go by the decisive words.
    if (decisive := failure.cause.value.search(failure.lines[0])) and decisive[0][:_QUOTED] not in quote:
        quote = f'"{decisive[0][:_QUOTED]}" in {quote}'
    fault = replace(fault, address=failure.address)
    if failure.cause is Cause.CHIPS:
        return _tpu_fault(fault, Evidence.OWN, f"{how} after libtpu reported a TPU failure: {quote}")
    if failure.cause is Cause.PEER:
        message = f"{how} after libtpu ended the slice's session because of another worker: {quote}"
        return _tpu_fault(fault, Evidence.VICTIM, message)
    message = (
        f"{how} after software halted the slice, which proves no hardware fault: a bad kernel, or hosts "
        f"that launch different programs, can cause it. libtpu said: {quote}"
    )
    return replace(fault, message=message[:MESSAGE_LIMIT])


def _tpu_fault(fault: Fault, evidence: Evidence, message: str) -> Fault:
    return replace(fault, reason=Reason.TPU_FAULT, evidence=evidence, message=message[:MESSAGE_LIMIT])


def _how(fault: Fault) -> str:
    if fault.signal:
        return f"was ended by {fault.signal}"
    return "failed" if fault.exit_code is None else f"exited with code {fault.exit_code}"


def _quote(lines: Sequence[str]) -> str:
    return " and ".join(f'"{_PREFIX.sub("", line)[:_QUOTED]}"' for line in lines)


def _quoting(fault: Fault, errors: Sequence[str], decisive: Sequence[str] = ()) -> Fault:
    """Ends the output with the decisive lines and the last errors, unless it has them already."""
    shown = " ".join(fault.output.split())
    chosen = list(dict.fromkeys([*decisive, *reversed(errors)]))[:_MOST_QUOTED_LINES]
    # After the severity comes the time.
    lines = [line[:_QUOTED] for line in sorted(chosen, key=lambda line: line[1:]) if line not in shown]
    if not lines:
        return fault
    output = "\n".join(filter(None, [fault.output.rstrip("\n"), LIBTPU_LOG_HEADING, *lines]))
    return replace(fault, output=f"{output}\n"[-OUTPUT_LIMIT:])
