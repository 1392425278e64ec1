"""This process's recorder. It starts with the first use of JAX in a run, and can be turned off."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.injected.recorder import errors
from tpusystem_agent.injected.recorder.recording import Recorder
from tpusystem_agent.ipc import events, record_file
from tpusystem_agent.ipc.environment import EPOCH_DIR

_SWITCH = "NO_FLIGHT_RECORDER"

active: Recorder | None = None
problem: str | None = None
"""Why there can be none. The run is warned once it uses JAX."""
_is_settled = False
_unrecorded_threads: set[int] = set()


def recorder() -> Recorder | None:
    """None outside a run, and when it is off."""
    global active, _is_settled
    if _is_settled or "TPUSYSTEM_RUN_NAME" not in os.environ:
        return active
    _is_settled = True
    try:
        active = Recorder(f"{os.environ[EPOCH_DIR]}/{record_file.NAME}")
    except (KeyError, OSError, ValueError) as error:
        _warn(f"it could not open its file ({error})")
        return None
    if reason := f"{_SWITCH} is set" if os.environ.get(_SWITCH) else problem:
        _turn_off(reason)
    return active


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Around our own compiling, which is no sign that the program is active."""
    _unrecorded_threads.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _unrecorded_threads.discard(thread)


def is_unrecorded() -> bool:
    return threading.get_ident() in _unrecorded_threads


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """An error turns the recorder off and gives None, so that the run goes on."""

    @functools.wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except RecursionError:
            raise
        except Exception as error:
            _turn_off(f"of an error in it ({first_line(error)})")
            return None

    return guarded


@guarded
def note_exit(status: int, error: BaseException | None) -> None:
    if isinstance(error, errors.JoinedTwice):
        events.send_once(events.JoinRefused(f"failed because {errors.JOINED_TWICE}"))
    if active:
        active.note_exit(status, error, errors.runtime_error_behind(error))


def hosts() -> int:
    return int(os.environ.get("TPUSYSTEM_WORLD_SIZE", "1"))


def _turn_off(reason: str) -> None:
    global active
    if active:
        active.turn_off()
        active = None
        _warn(reason)


def _warn(cause: str) -> None:
    events.warn(events.RECORDER_OFF, events.recorder_off_message(cause))
