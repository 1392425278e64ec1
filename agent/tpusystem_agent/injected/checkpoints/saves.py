"""Turns what Orbax and `tpusystem.checkpoints()` do into events for the supervisor."""

import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tpusystem.model import checkpoint_events as library
from tpusystem.model.environment import LOCAL_CHECKPOINT_DIR
from tpusystem.model.training import UNKNOWN_STEP
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.ipc import events

# As in `run/100/default`, `step_100` and `checkpoint_100.orbax-checkpoint-tmp-3`.
_STEP_FOLDER = re.compile(r"(?:.*(?:step|checkpoint|ckpt)[-_=]?)?(\d{1,15})(?:\.orbax-checkpoint-tmp.*)?")
_FOLDERS_WITH_A_STEP = 3
# The names vary by release, and several may be sent for one save.
_COMPLETED = ("/total_duration_secs", "/durations_sec")
_BLOCKED = ("/blocking_duration_secs", "/wait_for_prev_duration_secs", "/read/total_duration_secs")
_CLOCK_SLACK_SECONDS = 0.05


class _Save(NamedTuple):
    began: float
    step: int
    in_memory: bool
    launch: int
    blocked_before: float


class Saves:
    def __init__(self) -> None:
        self._begun: deque[_Save] = deque(maxlen=64)
        self._blocked_seconds = self._blocked_until = 0.0
        self._depth = 0
        self._open_libraries = 0
        self._stored_by_the_library: _Save | None = None

    def on_event(self, event: str, step: int = 0, place: str = "", message: str = "", **_: object) -> None:
        if event == library.OPENED or event.endswith(("checkpointer/init", "checkpoint_manager/init")):
            self._open_libraries += event == library.OPENED
            events.send_once(events.CanSave())
        elif event == library.CLOSED:
            self._open_libraries -= 1
        elif event == library.RESTORED:
            events.send(events.CheckpointRead(step))
        elif event == library.BEGAN:
            save = self._begin(step, place == library.MEMORY)
            self._stored_by_the_library = self._stored_by_the_library if save.in_memory else save
        elif event == library.SAVED:
            saves = reversed(self._begun.copy()) if place == library.MEMORY else [self._stored_by_the_library]
            if found := next((one for one in saves if one and one.step == step), None):
                self._complete(found._replace(in_memory=place == library.MEMORY))
        elif event == library.NOT_SAVED:
            events.warn(events.CHECKPOINT_NOT_SAVED, message)
        elif event == library.PASSED_OVER:
            events.warn(events.CHECKPOINT_PASSED_OVER, message)

    def on_duration(self, event: str, seconds: float, **_: object) -> None:
        if event == library.BLOCKED:
            self._note_blocked(events.now() - seconds)
        elif self._open_libraries or not event.startswith(("/jax/orbax/", "/jax/checkpoint/")):
            return
        elif event.endswith(_BLOCKED) and not self._depth:
            self._note_blocked(events.now() - seconds)
        elif "/write/" in event and "/worker/" not in event and event.endswith(_COMPLETED):
            began = events.now() - seconds
            saves = (one for one in self._begun.copy() if one.began >= began - _CLOCK_SLACK_SECONDS)
            # A save that has no arrays, such as of JSON alone, holds no training.
            if save := next(saves, None):
                self._complete(save)

    def on_arrays_written(self, folder: str) -> None:
        if not self._open_libraries:
            local = os.environ.get(LOCAL_CHECKPOINT_DIR)
            self._begin(_step_of(folder), bool(local) and folder.startswith(f"{local}/"))

    def on_arrays_read(self, folder: str) -> None:
        if not self._open_libraries:
            events.send_once(events.CheckpointRead(step := _step_of(folder)), key=step)

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Around a call into Orbax, which may make further ones."""
        if self._open_libraries or threading.current_thread() is not threading.main_thread():
            yield
            return
        began = events.now()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            # A trainer may ask at every step whether to save.
            if not self._depth and events.now() - began > _CLOCK_SLACK_SECONDS / 10:
                self._note_blocked(began)

    def _begin(self, step: int, in_memory: bool) -> _Save:
        self._begun.append(save := _Save(events.now(), step, in_memory, _launches(), self._blocked_seconds))
        return save

    def _complete(self, save: _Save) -> None:
        since = self._blocked_seconds - save.blocked_before
        events.send(events.CheckpointSaved(save.step, save.launch, save.in_memory, save.began, since))

    def _note_blocked(self, began: float) -> None:
        """Counts no moment twice. The time before the first launch counts as starting."""
        if threading.current_thread() is threading.main_thread():
            now = events.now()
            seconds, self._blocked_until = now - max(began, self._blocked_until), now
            if _launches() or not current.active:
                self._blocked_seconds += seconds
                events.send(events.BlockedOnCheckpoint(seconds))


def _step_of(folder: str) -> int:
    names = reversed(folder.split("/")[-_FOLDERS_WITH_A_STEP:])
    return next((int(found[1]) for name in names if (found := _STEP_FOLDER.fullmatch(name))), UNKNOWN_STEP)


def _launches() -> int:
    return current.active.launches if current.active else 0
