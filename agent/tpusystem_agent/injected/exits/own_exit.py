"""Tells the supervisor how far this process has come with JAX and how it ends, which a wrapper may hide.

These are only facts. The supervisor's `ledger` decides which processes count.
"""

# ruff: noqa: PTH100, PTH113, PTH123
# Importing pathlib would slow every start.

import contextlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import BuiltinImporter
from typing import Any, NoReturn

from tpusystem_agent.injected.exits import system_exit
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR, skips_exit_check

_CANNOT_OPEN = 2
_SOURCE_BYTES = 1 << 20
_MOST_PATH_ENTRIES = 500

_started_at = events.now()
_first_pid = os.getpid()
# Such as a script's test for a package, a worker of multiprocessing, or one of our launchers.
_is_inline = getattr(sys, "argv", ["-c"])[0] == "-c"
# The script or the module, also when that cannot be found.
_target = "".join(sys.orig_argv[-len(getattr(sys, "argv", ())) :][:1])
# One of our launchers, or a worker of multiprocessing.
_was_started_as_a_worker = _is_inline and any(
    "tpusystem_agent" in word or word == "--multiprocessing-fork" for word in sys.orig_argv[1:]
)


class _ExitProgress:
    """A forked child starts with a new one."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.use: str | None = None
        """The latest use of JAX that the supervisor has been told of."""
        self.has_joined = False
        self.stage = events.RUNNING
        self.status = 0


_progress = _ExitProgress()


def install() -> None:
    """`os._exit` and `exec` run no exit handler.

    `exec` has an audit event, but an audit hook slows the whole process, and does not hear of a failure.
    """
    exit_at_once = os._exit

    def _exit(status: int) -> NoReturn:
        # This may be a signal handler, or a forked child, where nothing must keep it from leaving.
        with contextlib.suppress(Exception):
            # It may be one of NumPy's integers, which an event cannot hold.
            code = int(status) & 0xFF
            if code and not _own().status:
                _send_exiting(code, system_exit.describe(sys.exc_info()[1]), target="")
            _send_if_followed(events.Exited(code))
        exit_at_once(status)

    os._exit = _exit
    os.execv, os.execve = _noting_exec(os.execv), _noting_exec(os.execve)


def has_joined() -> bool:
    return _own().has_joined


def exit_code() -> int:
    """The one that it is on its way out with."""
    status = _own().status
    return status if status >= 0 else 128 - status


def note_jax_import() -> None:
    if _is_a_program() and not _own().use:
        _send_use(events.IMPORT)


def note_join() -> None:
    if not _own().has_joined:
        _own().has_joined = _send_use(events.JOIN)


def note_chips_opened(recorded_pid: int) -> None:
    """That is as good as joining, except under the process that has joined for this host."""
    if _own().use in (None, events.IMPORT):
        _own().has_joined = _send_use(events.OPEN_CHIPS) and recorded_pid not in _ancestors()


def note_exit(status: int, error: BaseException | None) -> None:
    """The process is on its way out."""
    if status and not _own().status:
        _own().status = status
        could_not_start, is_uncaught = (
            isinstance(error, ImportError | SyntaxError),
            isinstance(error, Exception),
        )
        _send_exiting(status, system_exit.describe(error), _target, could_not_start, is_uncaught)


def note_stage(stage: str) -> None:
    if _own().stage not in (stage, events.ENDED):
        _own().stage = stage
        _send_if_followed(events.Reached(stage, _program()))


def note_unfinished(message: str) -> None:
    _send_if_followed(events.LeftUnfinished(message[: events.TEXT_LIMIT]))


def note_end() -> None:
    """After the last exit handler."""
    if _is_a_program() and _was_not_found():
        _own().status = _CANNOT_OPEN
        _send_exiting(_CANNOT_OPEN, f"can't open file {sys.argv[0]!r}", _target, could_not_start=True)
    elif not _own().status and not _is_a_worker() and _is_wanted():
        status, error = system_exit.last_requested if system_exit.send_the_exit_code_later() else (0, "")
        _send_exiting(status, error, _target, is_certain=False)
    note_stage(events.ENDED)


def _own() -> _ExitProgress:
    global _progress
    if _progress.pid != os.getpid():
        _progress = _ExitProgress()
    return _progress


def _send_use(use: str) -> bool:
    """False if the process is not to be followed."""
    if not _is_wanted():
        return False
    # multiprocessing terminates a pool's workers when their work is done, and that is no failure.
    process = sys.modules.get("multiprocessing.process")
    _own().use = use
    _own().stage = events.ENDED if process and process.current_process().daemon else events.RUNNING
    events.send(events.UsesJax(use, _program(), _own().stage, _start(), _ancestors()), is_vital=True)
    return True


def _send_exiting(
    status: int,
    error: str,
    target: str,
    could_not_start: bool = False,
    is_uncaught: bool = False,
    is_certain: bool = True,
) -> None:
    if not _own().use and (_is_a_worker() or not _is_wanted()):
        return
    script, path = _script_and_path()
    # `-m` stays in `sys.argv` until the module has been found.
    could_not_start |= sys.argv[:1] == ["-m"]
    event = events.Exiting(
        status=status,
        error=error[: events.TEXT_LIMIT],
        is_certain=is_certain,
        is_uncaught=is_uncaught,
        program=_program(),
        started_at=_start(),
        ancestors=_ancestors(),
        is_inline=_is_inline,
        is_worker=_is_a_worker(),
        target=target if _is_a_program() else "",
        is_meant_for_jax=could_not_start or _imports_jax(script),
        script=script,
        path=path,
        reaches_jax=status > 0 and not _own().use and _reaches_jax(script, path),
    )
    events.send(event, is_vital=bool(_own().use))


def _send_if_followed(event: events.Event) -> None:
    if _own().use or (_own().status and _is_a_program() and _is_wanted()):
        events.send(event, is_vital=True)


def _noting_exec(execute: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    def watched(*arguments: Any, **options: Any) -> NoReturn:
        _send_if_followed(events.Reached(events.REPLACED, _program()))
        try:
            execute(*arguments, **options)
        finally:
            _send_if_followed(events.Reached(_own().stage, _program()))

    return watched


def _is_wanted() -> bool:
    return EPOCH_DIR in os.environ and not skips_exit_check(os.environ)


def _is_a_program() -> bool:
    return not _is_inline and os.getpid() == _first_pid


def _is_a_worker() -> bool:
    return _was_started_as_a_worker or os.getpid() != _first_pid


def _start() -> float:
    """A fork counts as starting now."""
    return _started_at if os.getpid() == _first_pid else events.now()


def _ancestors() -> tuple[int, ...]:
    pids = [os.getppid()]
    with contextlib.suppress(OSError, ValueError, IndexError):
        while pids[-1]:
            with open(f"/proc/{pids[-1]}/stat", "rb") as file:
                pids.append(int(file.read().rpartition(b")")[2].split()[1]))
    return tuple(filter(None, pids))


def _was_not_found() -> bool:
    """Python says so without an exception."""
    never_ran = getattr(sys.modules.get("__main__"), "__loader__", None) is BuiltinImporter
    return never_ran and sys.argv[0] not in ("", "-", "-m") and not os.access(sys.argv[0], os.R_OK)


def _script_and_path() -> tuple[str, tuple[str, ...]]:
    with contextlib.suppress(OSError, IndexError, TypeError, ValueError):
        if _is_a_program() and os.path.isfile(sys.argv[0]):
            script, *path = (
                os.path.abspath(str(one)) for one in [sys.argv[0], *sys.path[:_MOST_PATH_ENTRIES]]
            )
            return script, tuple(path)
    return "", ()


def _imports_jax(script: str) -> bool:
    """It may read its flags first, and import JAX later."""
    with contextlib.suppress(OSError), open(script, "rb") as file:
        lines = file.read(_SOURCE_BYTES).splitlines()
        return any(line.lstrip().startswith((b"import jax", b"from jax")) for line in lines)
    return False


def _reaches_jax(script: str, path: tuple[str, ...]) -> bool:
    with contextlib.suppress(Exception):
        if script:
            from tpusystem_agent.failures import source_imports

            return source_imports.reaches_jax(script, path)
    return False


def _program() -> str:
    """Without its arguments, which may be secret."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = str(sys.argv[0] if sys.argv and _is_inline else _target).rpartition("/")[2]
    name = str(spec.name).removesuffix(".__main__") if spec else script
    return "python" if name[:1] in ("", "-") else name[:100]
