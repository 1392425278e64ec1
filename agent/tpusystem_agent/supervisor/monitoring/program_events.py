"""What an epoch's processes have told the supervisor through the epoch's folder.

Only this class knows how that is stored, apart from the exit notes, which `exits/` reads.
"""

import os
from collections.abc import Collection
from pathlib import Path

from tpusystem.model.reports import Notice, NoticeReason
from tpusystem_agent.ipc import notices, pauses, priming_steps
from tpusystem_agent.ipc.markers import IGNORES_SIGTERM, NO_HANDLER


class ProgramEvents:
    def __init__(self, epoch_dir: Path) -> None:
        self.epoch_dir = epoch_dir

    def notices(self) -> list[Notice]:
        messages = ((reason, notices.read(self.epoch_dir, reason.value)) for reason in NoticeReason)
        return [Notice(reason, message) for reason, message in messages if message]

    def add_notice(self, reason: NoticeReason, message: str) -> None:
        """Only the first with each reason counts."""
        notices.send(reason.value, message, self.epoch_dir)

    def replace_notice(self, reason: NoticeReason, message: str) -> None:
        (self.epoch_dir / reason.value).unlink(missing_ok=True)
        self.add_notice(reason, message)

    def note_recorder_off(self, cause: str) -> None:
        notices.send_recorder_off(cause, self.epoch_dir)

    def joined_twice(self) -> str | None:
        """The fault's message, if a second process has tried to join JAX's world."""
        return notices.read(self.epoch_dir, notices.JOINED_TWICE) or None

    def session_end(self) -> str | None:
        """Why the session has ended, if it has."""
        return notices.read(self.epoch_dir, notices.SESSION_ENDED) or None

    def has_saved_a_checkpoint(self) -> bool:
        return bool(notices.read(self.epoch_dir, notices.SAVED))

    def import_seconds(self) -> int:
        return notices.import_seconds(self.epoch_dir)

    def paused_at(self, living: Collection[int]) -> str | None:
        """The line at which one of these processes waits in a debugger."""
        return pauses.place(self.epoch_dir, living)

    def would_miss_sigterm(self, pid: int, peer_is_dead: bool) -> bool:
        marker = self.epoch_dir / f"{pid}{NO_HANDLER if peer_is_dead else IGNORES_SIGTERM}"
        return os.path.exists(marker)  # noqa: PTH110 - Path.exists raises if the folder is unreadable

    def first_imports(self) -> priming_steps.Learnt:
        """The imports that a Primed program began with."""
        return priming_steps.read(self.epoch_dir)

    def forget_first_imports(self) -> None:
        priming_steps.forget(self.epoch_dir)
