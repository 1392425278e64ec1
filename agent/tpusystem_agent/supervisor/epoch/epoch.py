"""One epoch on this worker: it starts the main process, has it watched, and ends everything in order."""

import asyncio
import contextlib
import logging
import os
import tarfile
import zlib
from collections.abc import Coroutine, Iterator
from enum import Enum, auto
from typing import Any

from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.orders import Launch, Program
from tpusystem.model.records import ProcessState
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem_agent.failures import diagnosis
from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.epoch import outcome
from tpusystem_agent.supervisor.epoch.attempt import LocalAttempt
from tpusystem_agent.supervisor.epoch.graceful_stop import GracefulStop
from tpusystem_agent.supervisor.epoch.main_process.base import MainProcess, StartFailed
from tpusystem_agent.supervisor.epoch.main_process.fresh import FreshProcess
from tpusystem_agent.supervisor.epoch.main_process.primed import PrimedProcess
from tpusystem_agent.supervisor.epoch.main_process.runtime import RuntimeProcess
from tpusystem_agent.supervisor.epoch.pod_services import PodServices
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.monitoring.exits.background import Background
from tpusystem_agent.supervisor.monitoring.exits.evidence import ExitEvidence
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.monitor import Monitor
from tpusystem_agent.supervisor.monitoring.probe import WatchedAttempt, WatchedEpoch
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.operator_client.worker import UpdateReport
from tpusystem_agent.supervisor.processes import tasks
from tpusystem_agent.supervisor.reporter import Reporter
from tpusystem_agent.supervisor.starting.dependencies.build_commands import SetupFailed
from tpusystem_agent.supervisor.stdio.output import OutputCopier
from tpusystem_agent.supervisor.usage import measurement

log = logging.getLogger(__name__)

_FIRST_PRUNE_SECONDS = 1
_PRUNE_SECONDS = 60
_NOT_RECORDED = (ProcessState.ABSENT, ProcessState.UNRECORDED)
_CANNOT_START = (OSError, LookupError, ValueError, tarfile.TarError, zlib.error)


class EpochState(Enum):
    STARTING = auto()
    """No program has started. A runtime may be checking the chips, or waiting for a run."""
    RUNNING = auto()
    IN_BACKGROUND = auto()
    """The command has exited 0, and processes that it left behind are still at work."""
    ENDING_UNSTARTED = auto()
    """It is ending, or has ended, and no program ever started."""
    ENDING = auto()


class Epoch:
    def __init__(
        self, pod: PodServices, launch: Launch, program: Program | None, update_report: UpdateReport
    ) -> None:
        """`program` is a Fresh or Primed run's. Without one, the epoch starts a runtime."""
        pod.paths.discard(epoch_dir := pod.paths.epoch_dir)
        epoch_dir.mkdir(parents=True)
        record_reader.prepare(epoch_dir)
        self._pod = pod
        self._launch = launch
        self._state = EpochState.STARTING
        self._output = OutputCopier()
        self._reporter = Reporter(update_report, self._output)
        self._events = ProgramEvents(epoch_dir)
        self._exits = ExitFollower(self._events)
        self._evidence = ExitEvidence(os.environ | (program.env if program else {}))
        self._monitor = Monitor(
            WatchedEpoch(
                self, pod.paths, pod.children, self._reporter, self._output, self._events, self._exits
            )
        )
        self._graceful_stop = GracefulStop(pod.children, self._events)
        kind = RuntimeProcess if program is None else PrimedProcess if program.primed else FreshProcess
        self._process: MainProcess = kind(
            pod, launch, self._reporter, self._output, self._events, self._on_spawn
        )
        self._exit: asyncio.Future[int] | None = None
        self._attempt: LocalAttempt | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._ending: asyncio.Task[None] | None = None
        self._ended = asyncio.Event()

        self._start_task(self._start_program(program) if program else self._serve_runtime())
        self._start_task(self._monitor.poll_periodically())
        self._start_task(self._prune_libtpu_logs())

    @property
    def has_started(self) -> bool:
        return self._state not in (EpochState.STARTING, EpochState.ENDING_UNSTARTED)

    @property
    def is_ending(self) -> bool:
        return self._state in (EpochState.ENDING, EpochState.ENDING_UNSTARTED)

    def check(self, check_round: int) -> None:
        self._process.check(check_round)

    def check_deeply(self, terms: DeepCheckTerms) -> None:
        self._process.check_deeply(terms)

    def run_warm(self, program: Program) -> None:
        self._start_task(self._start_program(program))

    def release(self) -> None:
        if self._attempt:
            self._attempt.release()

    def stop(self, grace_seconds: float | None, peer_is_dead: bool = False) -> None:
        if grace_seconds is None:
            attempt = self._attempt
            grace_seconds = attempt.program.grace_seconds if attempt else self._launch.shutdown_seconds
        self._graceful_stop.request(grace_seconds, peer_is_dead)
        self._end()

    async def stack(self) -> str:
        return str(self._output.mask.of(await self._monitor.stacks_of(self._pod.children.living())))

    async def survey(self, with_usage: bool) -> None:
        if with_usage:
            self._reporter.update(usage=await measurement.measure(self._pod.children.living))
        await self._monitor.survey()

    async def ended(self) -> None:
        await self._ended.wait()

    async def _serve_runtime(self) -> None:
        try:
            await self._process.serve(self._evidence)
        except StartFailed as error:
            self._abort(error.fault)

    async def _start_program(self, program: Program) -> None:
        attempt = self._begin_attempt(program)
        try:
            prepared = await attempt.prepare()
            self._exits.forget_early_errors()
            await self._process.start_program(prepared)
        except SetupFailed as error:
            output = self._output.tail()
            self._abort(Fault(Reason.START_FAILED, Evidence.OWN, str(error), output, error.exit_code))
        except _CANNOT_START as error:
            self._abort(diagnosis.of_start_error(error))
        else:
            if not self.is_ending:
                self._state = EpochState.RUNNING
                self._reporter.set_waiting_for(None)
                self._reporter.update(stage=Stage.RUNNING)

    def _begin_attempt(self, program: Program) -> LocalAttempt:
        if program.warm:
            # What happened while the runtime waited is no evidence about this run.
            self._evidence = ExitEvidence(os.environ)
        self._reporter.begin_attempt(program)
        self._attempt = attempt = LocalAttempt(
            program, self._launch, self._pod, self._reporter, self._output, self._events
        )
        self._monitor.watch(
            WatchedAttempt(
                program, attempt.is_first_process, attempt.console, attempt.session, self._process.on_record
            )
        )
        self._start_task(self._reporter.report_a_slow_start())
        self._start_task(attempt.sync_logs_periodically())
        return attempt

    async def _prune_libtpu_logs(self) -> None:
        await asyncio.sleep(_FIRST_PRUNE_SECONDS)
        while True:
            await asyncio.to_thread(self._evidence.libtpu_logs.prune)
            await asyncio.sleep(_PRUNE_SECONDS)

    def _on_spawn(self, pid: int, exit: "asyncio.Future[int]") -> None:
        self._exits.command_pid, self._exit = pid, exit
        exit.add_done_callback(self._on_exit)

    def _on_exit(self, exit: "asyncio.Future[int]") -> None:
        is_a_command = self._state is EpochState.RUNNING and self._attempt and not self._attempt.session
        is_deserted = False
        if is_a_command and not (exit.cancelled() or exit.result()):
            with _logging_errors("look for processes in the background"):
                living = self._pod.children.living()
                background = Background(living, self._pod.children, self._exits, self._events)
                if background.processes:
                    self._state = EpochState.IN_BACKGROUND
                    self._start_task(self._await_the_background(background))
                    return
                is_deserted = not living
        self._end(is_deserted)

    async def _await_the_background(self, background: Background) -> None:
        if fault := await background.wait(lambda: self._reporter.record):
            self._reporter.fail_with_output(fault)
        if self._state is EpochState.IN_BACKGROUND:
            # The command's exit code counts only now.
            self._state = EpochState.RUNNING
            self._end()

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        if self.is_ending:
            # Nothing would cancel it, and it could write to the next epoch's report.
            work.close()
        else:
            self._tasks.add(tasks.start(work, self._on_task_failure))

    def _on_task_failure(self, error: BaseException) -> None:
        self._reporter.fail(diagnosis.of_agent_error(error, self.has_started))
        self.stop(None)

    def _abort(self, fault: Fault) -> None:
        """Ends the epoch with no grace period, as there is no work to save."""
        self._reporter.fail(fault)
        self._end()

    def _end(self, is_deserted: bool = False) -> None:
        """`is_deserted` says that no process is left, which saves looking for them again."""
        if self.is_ending:
            return
        exit = None if self._state is EpochState.IN_BACKGROUND else self._exit
        status = exit.result() if exit and exit.done() else None
        self._state = EpochState.ENDING if self.has_started else EpochState.ENDING_UNSTARTED
        for task in self._tasks:
            task.cancel()
        self._ending = tasks.start(self._wind_up(status, is_deserted))
        self._ending.add_done_callback(lambda _: self._ended.set())

    async def _wind_up(self, status: int | None, is_deserted: bool) -> None:
        pod, attempt = self._pod, self._attempt
        with _logging_errors("stop the processes in order"):
            await self._conclude(status, pod.children.living() if attempt and not is_deserted else [])
        with _logging_errors("kill the processes"):
            if not is_deserted:
                await pod.children.kill_all()
        with _logging_errors("remove what the run left"):
            # In the disk thread, this would wait for whatever a stopped start is still doing there.
            await asyncio.to_thread(pod.leftovers.remove)
        with _logging_errors("copy the last output"):
            if attempt:
                attempt.close_console()
            self._output.close()
        with _logging_errors("keep what the run wrote"):
            if attempt:
                await attempt.finish(self.has_started)
                self._monitor.finish()
        self._reporter.set_waiting_for(None)
        self._reporter.update(ended=True)
        with _logging_errors("let go of the main process"):
            self._process.close()
        with _logging_errors("replace the fork server"):
            pod.fork_server.refresh()
        with _logging_errors("prime the next interpreter"):
            pod.primer.refresh()

    async def _conclude(self, status: int | None, living: list[Process]) -> None:
        # What the processes do once they are told to stop is no evidence, so this reading is the last.
        facts = self._last_facts(status, living)
        if status is None and self._graceful_stop.is_requested:
            await self._stop_gracefully()
        match outcome.outcome_of(facts):
            case outcome.Succeeded():
                self._reporter.update_attempt(succeeded=True)
            case outcome.FailedWithStatus(failed_with):
                is_recorded = self._reporter.record.state not in _NOT_RECORDED
                fault = await self._evidence.fault_of(
                    failed_with, self._output.tail(), self.has_started, facts.ending, is_recorded
                )
                self._reporter.fail(await self._with_hints(self._process.with_hint(fault)))
            case outcome.FailedBehindAWrapper(note):
                note = note._replace(error=self._output.mask.of(note.error))
                fault = await self._evidence.fault_behind(note, self._output.tail(), facts.ending)
                self._reporter.fail(await self._with_hints(fault))

    async def _with_hints(self, fault: Fault) -> Fault:
        return await self._attempt.with_hint(fault) if self._attempt and self.has_started else fault

    def _last_facts(self, status: int | None, living: list[Process]) -> outcome.Facts:
        self._exits.read(living)
        ending = self._output.mask.of(self._monitor.report_last_record(living))
        session = self._attempt.session if self._attempt else None
        if session and (cause := self._events.session_end()):
            self._reporter.update_attempt(session_end=cause)
        hidden_failure = self._hidden_failure(status) if self.has_started and not session else None
        self._monitor.report_notices()
        return outcome.Facts(
            status=status,
            has_started=self.has_started,
            has_fault=self._reporter.fault is not None,
            is_session=session is not None,
            session_has_ended=bool(self._reporter.attempt.session_end),
            ending=ending,
            recorded_pid=self._monitor.recorded_pid,
            hidden_failure=hidden_failure,
            living=frozenset(process.pid for process in living),
        )

    def _hidden_failure(self, status: int | None) -> Note | None:
        assert self._attempt
        if (failure := self._exits.failure()) or status != 0:
            return failure
        program, output = self._attempt.program, self._output.tail()
        return self._exits.failure_in(output) or self._exits.judge_early_errors(
            program.command, os.environ | program.env, output
        )

    async def _stop_gracefully(self) -> None:
        if self._attempt and self.has_started:
            left = await self._graceful_stop.stop_program(self._attempt.program)
            # After a failure of its own, the program could not have saved anyway.
            if not self._reporter.fault:
                await self._graceful_stop.warn_of_the_kill(left, self._monitor.recorded_pid)
                self._monitor.report_notices()
        elif self._exit and not self._reporter.fault:
            await self._graceful_stop.stop_runtime(self._process.ask_to_exit)


@contextlib.contextmanager
def _logging_errors(step: str) -> Iterator[None]:
    """Whatever goes wrong as an epoch ends, the operator must hear that it has ended."""
    try:
        yield
    except Exception:
        log.exception("The agent could not %s.", step)
