"""What an epoch's processes have told the supervisor. Each question first reads the events that are new."""

from collections import defaultdict
from collections.abc import Collection, Set
from contextlib import suppress
from pathlib import Path

from tpusystem.model.records import TEXT_LIMIT
from tpusystem.model.reports import Notice, NoticeReason
from tpusystem_agent.ipc import events, process_files
from tpusystem_agent.ipc.events import Event
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader


class ProgramEvents:
    def __init__(self, epoch_dir: Path) -> None:
        self.epoch_dir = epoch_dir
        self._reader = EventReader(epoch_dir)
        self._notices: dict[str, str] = {}
        self._refusal: str | None = None
        self._session_end: str | None = None
        self._has_saved = False
        self._import_seconds = 0
        self._steps: list[Step] = []
        self._end_of_learning: str | None = None
        self._hooked: set[int] = set()
        self._paused: dict[tuple[int, int], str] = {}
        self._serving: dict[str, set[int]] = defaultdict(set)
        self._sigterm: dict[int, events.SwallowsSigterm] = {}
        self._about_exits: list[Event] = []
        self._about_checkpoints: list[Event] = []
        self._about_findings: list[Event] = []

    def notices(self) -> list[Notice]:
        self._read()
        return [Notice(one, self._notices[one.value]) for one in NoticeReason if one.value in self._notices]

    def add_notice(self, reason: NoticeReason, message: str, replaces: bool = False) -> None:
        """Unless it `replaces`, only the first with each reason counts."""
        self._read()
        self._note_warning(reason.value, " ".join(message.split()), replaces)

    def joined_twice(self) -> str | None:
        """The fault's message, if a second process has tried to join JAX's world."""
        self._read()
        return self._refusal

    def session_end(self) -> str | None:
        """Why the session has ended, if it has."""
        self._read()
        return self._session_end

    def has_saved_a_checkpoint(self) -> bool:
        self._read()
        return self._has_saved

    def import_seconds(self) -> int:
        self._read()
        return self._import_seconds

    def hooked(self) -> Set[int]:
        """The processes that started with our hooks. Their forks are not among them."""
        self._read()
        return self._hooked

    def paused_at(self, living: Collection[int]) -> str | None:
        """The line at which one of these processes waits in a debugger."""
        self._read()
        return next((place for (pid, _), place in sorted(self._paused.items()) if pid in living), None)

    def sockets(self) -> dict[str, list[str]]:
        """The paths of the processes' control sockets, by the services that are open there."""
        self._read()
        for pids in self._serving.values():
            pids -= {pid for pid in pids if not Path(f"/proc/{pid}").exists()}
        return {
            service: [process_files.control_socket(self.epoch_dir, pid) for pid in sorted(pids)]
            for service, pids in self._serving.items()
        }

    def would_miss_sigterm(self, pid: int, peer_is_dead: bool) -> bool:
        self._read()
        use = self._sigterm.get(pid)
        return use is not None and not use.has_handler and (peer_is_dead or not use.polls)

    def first_imports(self) -> tuple[tuple[Step, ...], str | None]:
        """The imports that a Primed program began with, and why no later one can be primed."""
        self._read()
        return tuple(self._steps), self._end_of_learning

    def forget_first_imports(self) -> None:
        self._read()
        self._steps, self._end_of_learning = [], None

    def take_exit_events(self) -> list[Event]:
        """Those about how processes start and end. Each is returned once."""
        self._read()
        taken, self._about_exits = self._about_exits, []
        return taken

    def take_checkpoint_events(self) -> list[Event]:
        """Each is returned once."""
        self._read()
        taken, self._about_checkpoints = self._about_checkpoints, []
        return taken

    def take_finding_events(self) -> list[Event]:
        """Each is returned once."""
        self._read()
        taken, self._about_findings = self._about_findings, []
        return taken

    def _read(self) -> None:
        for event in self._reader.read():
            self._apply_to_the_run(event)
            self._apply_to_its_process(event)

    def _apply_to_the_run(self, event: Event) -> None:
        match event:
            case events.Warned():
                self._note_warning(event.reason, event.message, event.replaces)
            case events.JoinRefused():
                self._refusal = self._refusal or event.message
            case events.SessionEnded():
                self._session_end = self._session_end or event.cause
            case (
                events.CanSave()
                | events.CheckpointSaved()
                | events.CheckpointRead()
                | events.BlockedOnCheckpoint()
            ):
                self._has_saved |= isinstance(event, events.CheckpointSaved)
                self._about_checkpoints.append(event)
            case (
                events.Sampled()
                | events.ArraysNamed()
                | events.DevicesNamed()
                | events.NotFiniteSeen()
                | events.CompiledAgain()
                | events.WaitedForInput()
                | events.SpentTime()
                | events.HbmRead()
            ):
                self._about_findings.append(event)
            case events.ImportsTook():
                self._import_seconds = event.seconds
            case events.StepLearnt() if self._end_of_learning is None:
                with suppress(TypeError):
                    self._steps.append(Step(*event.step))
            case events.LearningEnded():
                self._end_of_learning = self._end_of_learning or event.reason

    def _apply_to_its_process(self, event: Event) -> None:
        match event:
            case events.Started():
                self._hooked.add(event.pid)
                # An earlier process may have had this id.
                self._sigterm.pop(event.pid, None)
                self._about_exits.append(event)
            case events.Paused():
                self._paused[event.pid, event.thread] = event.place[-TEXT_LIMIT:]
            case events.Resumed():
                self._paused.pop((event.pid, event.thread), None)
            case events.Serves(is_open=True):
                self._serving[event.service].add(event.pid)
            case events.Serves():
                self._serving[event.service].discard(event.pid)
            case events.SwallowsSigterm():
                self._sigterm[event.pid] = event
            case (
                events.UsesJax()
                | events.Reached()
                | events.LeftUnfinished()
                | events.Exiting()
                | events.Exited()
            ):
                self._about_exits.append(event)

    def _note_warning(self, reason: str, message: str, replaces: bool) -> None:
        if replaces or reason not in self._notices:
            self._notices[reason] = message.encode(errors="replace")[: events.TEXT_LIMIT].decode(
                errors="ignore"
            )
