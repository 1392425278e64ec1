"""Runs inside every Python process of an epoch, and keeps that process's note if it needs one."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from importlib.machinery import BuiltinImporter
from typing import Any, NoReturn

from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.ipc import exit_notes, notices
from tpusystem_agent.ipc.environment import skips_exit_check
from tpusystem_agent.ipc.exit_notes import Note

_CANNOT_OPEN = 2
_SOURCE_BYTES = 1 << 20

_started_at = time.clock_gettime(time.CLOCK_BOOTTIME)
_first_pid = os.getpid()
# Such as a script's test for a package, a worker of multiprocessing, or one of our own interpreters.
_is_inline = getattr(sys, "argv", ["-c"])[0] == "-c"
# The script or the module, also when that cannot be found.
_target = "".join(sys.orig_argv[-len(getattr(sys, "argv", ())) :][:1])
# One of our own interpreters, or a worker of multiprocessing. Its parent deals with its exit.
_is_a_worker = _is_inline and any(
    "tpusystem_agent" in word or word == "--multiprocessing-fork" for word in sys.orig_argv[1:]
)
_note = Note(0, "", joined=False)
_path = ""
_has_noted_an_early_error = False


def install() -> None:
    """These three end a program without any exit handler."""
    exit_at_once = os._exit

    def _exit(status: int) -> NoReturn:
        # This may be a signal handler, or a forked child, where nothing must keep it from leaving.
        with contextlib.suppress(Exception):
            _update(
                stage=exit_notes.ENDED, status=status & 0xFF, error=_note.error or _named(sys.exc_info()[1])
            )
            _note_an_early_error(status & 0xFF, sys.exc_info()[1], is_uncaught=False)
        exit_at_once(status)

    os._exit = _exit
    os.execv, os.execve = _withdrawing(os.execv), _withdrawing(os.execve)


def has_joined() -> bool:
    return _is_kept() and _note.joined


def exit_code() -> int:
    """The one that it is on its way out with."""
    return _note.status if _note.status >= 0 else 128 - _note.status


def note_jax_import() -> None:
    if not _is_inline and os.getpid() == _first_pid and not _is_kept() and not _serves_a_joined_process():
        _begin(str(os.getpid()), joined=False)


def note_join() -> None:
    if not has_joined():
        _begin(str(os.getpid()), joined=True)


def note_chips_opened() -> None:
    if not has_joined() and not _serves_a_joined_process():
        note_join()


def note_exit(status: int, error: BaseException | None) -> None:
    """The process is on its way out."""
    if status and not _is_kept() and _is_a_program() and (_could_not_start(error) or _is_written_for_jax()):
        _begin(_name_for_the_target(), joined=False)
    if status and not _note.status:
        _update(status=status, error=_named(error))
    _note_an_early_error(status, error, is_uncaught=isinstance(error, Exception))


def note_stage(stage: str) -> None:
    _update(stage=stage)


def note_unfinished(what: str) -> None:
    _update(unfinished=what)


def note_end() -> None:
    """After the last exit handler."""
    if not _is_kept() and _is_a_program() and (folder := _folder()):
        if _was_not_found():
            _begin(_name_for_the_target(), joined=False)
            _update(status=_CANNOT_OPEN, error=f"can't open file {sys.argv[0]!r}")
        else:
            # The same program may have been unable to start before, and has now been tried again.
            _supersede(f"{folder}/{_name_for_the_target()}", has_failed=True)
    _update(stage=exit_notes.ENDED)


def _note_an_early_error(status: int, error: BaseException | None, is_uncaught: bool) -> None:
    """Whether it matters depends on what the command does next, so the agent decides."""
    global _has_noted_an_early_error
    if not status or _has_noted_an_early_error or _is_kept() or not (folder := _folder()):
        return
    if os.getpid() != _first_pid or _is_a_worker or _serves_a_joined_process():
        return
    _has_noted_an_early_error = True
    path = f"{folder}/{exit_notes.EARLY_ERRORS[_is_inline]}"
    has_a_python_above = any(os.access(f"{folder}/../{pid}", os.F_OK) for pid in _ancestors())
    note = Note(os.getpid(), "python -c" if _is_inline else _program(), False, exit_notes.ENDED, status)
    note = note._replace(error=_named(error), has_crashed=is_uncaught and not has_a_python_above)
    exit_notes.write(path, note)
    # After a KeyboardInterrupt, an import can make Python forget to end by that signal.
    if status > 0 and not _is_inline and os.path.isfile(script := sys.argv[0]):  # noqa: PTH113
        from tpusystem_agent.injected.exits import source_imports

        if source_imports.reaches_jax(script):
            exit_notes.write(path, note._replace(reaches_jax=True))


def _begin(name: str, joined: bool) -> None:
    global _note, _path
    if not (folder := _folder()):
        return
    _note, _path = Note(os.getpid(), "", joined), f"{folder}/{name}"
    for path, other in exit_notes.read_all(folder).items():
        # One that ended after this one had started ran beside it, so this is no second try.
        is_earlier = other.time < _started_at or os.getpid() != _first_pid
        if path != _path and is_earlier and (joined or not other.joined) and not _parent_of(other.pid):
            _supersede(path, other.has_failed(is_alive=False))
    if _is_ended_by_its_parent():
        _note = _note._replace(stage=exit_notes.ENDED)
    _update()


def _update(**changes: Any) -> None:
    global _note
    if _is_kept():
        if _note.stage == exit_notes.ENDED:
            changes.pop("stage", None)
        _note = _note._replace(program=_program(), time=time.clock_gettime(time.CLOCK_BOOTTIME), **changes)
        exit_notes.write(_path, _note)


def _supersede(path: str, has_failed: bool) -> None:
    with contextlib.suppress(OSError):
        if has_failed:
            os.rename(path, f"{_folder()}/{exit_notes.SUPERSEDED}")  # noqa: PTH104
        else:
            os.unlink(path)  # noqa: PTH108


def _withdrawing(execute: Callable[..., NoReturn]) -> Callable[..., NoReturn]:
    def watched(*arguments: Any, **options: Any) -> NoReturn:
        if _is_kept():
            _supersede(_path, has_failed=False)
        try:
            execute(*arguments, **options)
        finally:
            _update()

    return watched


def _folder() -> str | None:
    is_wanted = notices.FOLDER in os.environ and not skips_exit_check(os.environ)
    return f"{os.environ[notices.FOLDER]}/{exit_notes.FOLDER}" if is_wanted else None


def _is_kept() -> bool:
    """A forked child has its parent's note in memory."""
    return _note.pid == os.getpid()


def _is_a_program() -> bool:
    return not _is_inline and os.getpid() == _first_pid


def _is_ended_by_its_parent() -> bool:
    """multiprocessing terminates a pool's workers when their work is done."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and process.current_process().daemon)


def _serves_a_joined_process() -> bool:
    """As a data loader does. Its failures are for that process to deal with."""
    found = exit_notes.read_all(folder).values() if (folder := _folder()) else ()
    joined = {note.pid for note in found if note.joined}
    return bool(joined) and not joined.isdisjoint(_ancestors())


def _ancestors() -> Iterator[int]:
    pid = os.getppid()
    while pid:
        yield pid
        pid = _parent_of(pid)


def _parent_of(pid: int) -> int:
    """0 if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
            state, parent, *_ = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return 0
    return 0 if state == b"Z" else int(parent)


def _could_not_start(error: BaseException | None) -> bool:
    # `-m` stays there until the module has been found.
    return isinstance(error, ImportError | SyntaxError) or sys.argv[:1] == ["-m"]


def _was_not_found() -> bool:
    """Python says so without an exception."""
    never_ran = getattr(sys.modules.get("__main__"), "__loader__", None) is BuiltinImporter
    return never_ran and sys.argv[0] not in ("", "-", "-m") and not os.access(sys.argv[0], os.R_OK)


def _is_written_for_jax() -> bool:
    """It may read its flags first, and import JAX later."""
    with contextlib.suppress(OSError, IndexError, ValueError):
        if os.path.isfile(sys.argv[0]):  # noqa: PTH113
            with open(sys.argv[0], "rb") as file:  # noqa: PTH123
                lines = file.read(_SOURCE_BYTES).splitlines()
            return any(line.lstrip().startswith((b"import jax", b"from jax")) for line in lines)
    return False


def _name_for_the_target() -> str:
    import binascii

    return f"program-{binascii.crc32(ascii(_target).encode()):x}"


def _program() -> str:
    """Without its arguments, which may be secret."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = str(sys.argv[0] if sys.argv and _is_inline else _target).rpartition("/")[2]
    name = str(spec.name).removesuffix(".__main__") if spec else script
    return "python" if name[:1] in ("", "-") else name[:100]


def _named(error: BaseException | None) -> str:
    if isinstance(error, SystemExit):
        if isinstance(error.code, str):
            return error.code.partition("\n")[0]
        # Hydra and many launchers print the exception that they have caught, and exit.
        error = error.__context__
    return first_line(error)
