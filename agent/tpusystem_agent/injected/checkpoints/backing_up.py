"""While a program trains, deletes old multi-tier steps, and copies some to the output folder.

Orbax leaves both to the replicator. The program has the collectives now, so rank 0 gives its choice of steps
through JAX's coordination service.
"""

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from tpusystem_agent.injected.checkpoints.step_copies import Backups, LocalSteps, StepCopy
from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.ipc import events

_POLL_SECONDS = 0.05
_CHOICE_MILLISECONDS = 60_000
_CHOICES_KEPT = 256


@dataclass(frozen=True)
class BackupPlan:
    steps: int | None
    minutes: float | None
    uploaders: int
    """One host among those that hold the same shards."""
    session: int


class StepKeeper:
    def __init__(
        self,
        local: LocalSteps,
        backups: Backups | None,
        plan: BackupPlan,
        rank: int,
        restored: int | None,
        client: Any,
        get: Callable[[str, int], bytes],
    ) -> None:
        """`backups` is None on a host whose peer uploads."""
        self._local, self._backups, self._plan, self._rank = local, backups, plan, rank
        self._client, self._get = client, get
        self._keys = f"tpusystem-multi-tier/{plan.session}"
        self._seen = -1 if restored is None else restored
        self._uploads: dict[int, Future[None]] = {}
        self._queue: SimpleQueue[tuple[StepCopy, int, Future[None]]] = SimpleQueue()
        self._lock = threading.Lock()
        self._pid = os.getpid()
        # Only rank 0 uses the rest.
        self._chosen_step, self._chosen_at = restored or 0, time.monotonic()
        self._is_awaited = False
        self._complete = 0
        self._choices: list[str] = []

    def serve(self) -> None:
        self.start_uploading()
        atexit.register(self._back_up_the_last_step)
        while True:
            time.sleep(_POLL_SECONDS)
            try:
                with self._lock:
                    self.look()
            except Exception as error:
                events.warn(events.CHECKPOINT_NOT_SAVED, f"could not look after a step: {first_line(error)}")

    def start_uploading(self) -> None:
        threading.Thread(target=self._upload_in_turn, name="tpusystem-backup", daemon=True).start()

    def look(self) -> None:
        steps = self._local.steps()
        for step in (one for one in steps if one > self._seen):
            self._seen = step
            if (copy := self._local.copy_of(step)) and self._backups:
                is_chosen, complete = self._choice_for(step)
                if is_chosen:
                    self._upload(copy, complete)
        self._uploads = {step: one for step, one in self._uploads.items() if not one.done()}
        # A save begins only once all hosts have committed the one before it.
        needed = 1 if self._local.is_saving() and self._local.steps() == steps else 2
        for step in set(steps[:-needed]) - self._uploads.keys():
            self._local.remove(step)

    def _choice_for(self, step: int) -> tuple[bool, int]:
        """Whether to back it up, and the newest step that all uploaders are known to have backed up."""
        key = f"{self._keys}/choice-{step}"
        if self._rank:
            is_chosen, complete = json.loads(self._get(key, _CHOICE_MILLISECONDS))
            return is_chosen, complete
        if self._is_awaited:
            outcomes = [
                outcome for _, outcome in self._client.key_value_dir_get(self._done(self._chosen_step))
            ]
            self._is_awaited = len(outcomes) < self._plan.uploaders
            if not self._is_awaited and set(outcomes) == {"True"}:
                self._complete = self._chosen_step
        if is_chosen := not self._is_awaited and self._is_due(step):
            self._chosen_step, self._chosen_at, self._is_awaited = step, time.monotonic(), True
        self._client.key_value_set(key, json.dumps([is_chosen, self._complete]))
        self._choices.append(key)
        if len(self._choices) > _CHOICES_KEPT:
            self._client.key_value_delete(self._choices.pop(0))
        return is_chosen, self._complete

    def _is_due(self, step: int) -> bool:
        if self._plan.steps:
            return step >= self._chosen_step + self._plan.steps
        return time.monotonic() >= self._chosen_at + 60 * (self._plan.minutes or 0)

    def _upload(self, copy: StepCopy, complete: int) -> Future[None]:
        self._uploads[copy.origin.step] = done = Future[None]()
        self._queue.put((copy, complete, done))
        return done

    def _upload_in_turn(self) -> None:
        """An executor would take no more work once Python has begun to exit."""
        while self._backups:
            copy, complete, done = self._queue.get()
            try:
                self._backups.remove_before(complete)
                self._backups.add(copy)
                done.set_result(None)
            except OSError as error:
                events.warn(
                    events.CHECKPOINT_NOT_SAVED, f"could not back up step {copy.origin.step}: {error}"
                )
                done.set_exception(error)
            # The coordinator may be gone by now, and then nobody is waiting for this.
            with suppress(Exception):
                outcome = str(done.exception() is None)
                self._client.key_value_set(f"{self._done(copy.origin.step)}/{self._rank}", outcome)

    def _back_up_the_last_step(self) -> None:
        """Memory goes with the run, so one that ends has its last step only in the backup."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            steps = self._local.steps()
            # Every host notes its sizes now, or later damage to the step would go unseen.
            copy = self._local.copy_of(steps[-1]) if steps else None
            if copy and self._backups and (error := self._upload(copy, 0).exception()):
                print(f"tpusystem: step {steps[-1]} was not backed up: {error}", file=sys.stderr, flush=True)
                os._exit(1)

    def _done(self, step: int) -> str:
        return f"{self._keys}/done-{step}"
