"""One epoch's real processes on this worker: a runtime, or the command of a Fresh or Primed run."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import tarfile
import time
import zlib
from collections.abc import Coroutine, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tpusystem.model import marks, reported, wire
from tpusystem.model.orders import Launch, Program
from tpusystem.model.records import ProcessState, Record
from tpusystem.model.reports import Attempt, Evidence, Fault, Reason, Report, Stage
from tpusystem_agent.failures import chips, diagnosis, scripts
from tpusystem_agent.ipc import pauses
from tpusystem_agent.ipc.exit_notes import Note
from tpusystem_agent.ipc.markers import IGNORES_SIGTERM, NO_HANDLER
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.epoch.attempt import LocalAttempt, Prepared
from tpusystem_agent.supervisor.monitoring.exits import saving
from tpusystem_agent.supervisor.monitoring.exits.background import Background
from tpusystem_agent.supervisor.monitoring.exits.evidence import ExitEvidence
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.watch import Watch
from tpusystem_agent.supervisor.operator_client.worker import UpdateReport
from tpusystem_agent.supervisor.processes import stacks, tasks
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.processes.termination import Termination, tell_of_the_kill
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.dependencies.build_commands import SetupFailed
from tpusystem_agent.supervisor.starting.forking import ForkServer
from tpusystem_agent.supervisor.starting.priming.primed_attempt import PrimedAttempt
from tpusystem_agent.supervisor.starting.priming.primer import Primer
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe
from tpusystem_agent.supervisor.starting.workspace import Workspace
from tpusystem_agent.supervisor.stdio.output import OutputCopier
from tpusystem_agent.supervisor.usage import measurement

log = logging.getLogger(__name__)

_SLOW_START_SECONDS = 1.5
_WATCH_SECONDS = 1
_PRUNE_SECONDS = 60
_POLLS_UNTIL_FROZEN = 3
_NOT_RECORDED = (ProcessState.ABSENT, ProcessState.UNRECORDED)
_CANNOT_START = (OSError, LookupError, ValueError, tarfile.TarError, zlib.error, SetupFailed)


@contextlib.contextmanager
def _logging_errors(step: str) -> Iterator[None]:
    """Whatever goes wrong as an epoch ends, the operator must hear that it has ended."""
    try:
        yield
    except Exception:
        log.exception("The agent could not %s.", step)


class ProcessEpoch:
    def __init__(
        self,
        launch: Launch,
        fresh: Program | None,
        tell: UpdateReport,
        children: Children,
        forker: ForkServer,
        primer: Primer,
        workspace: Workspace,
    ) -> None:
        self._launch = launch
        self._tell_unmasked = tell
        self._children = children
        self._forker = forker
        self._primer = primer
        self._primed: PrimedAttempt | None = None
        self._workspace = workspace
        self._output = OutputCopier()
        self._program: Program | None = None
        self._attempt = Attempt("", 0)
        self._local: LocalAttempt | None = None
        self._released = asyncio.Event()
        self._recorder: Watch | None = None
        self._evidence = ExitEvidence(os.environ)
        self._waiting_for: str | None = None
        self._start_is_slow = False
        self._running = False
        self._numbers: dict[str, str] = {}
        self._fault: Fault | None = None
        self._runtime: asyncio.StreamWriter | None = None
        self._exit: asyncio.Future[int] | None = None
        self._is_in_background = False
        self._directory: Path | None = None
        self._record = Record()
        self._peer_is_dead = False
        self._deadline: float | None = None
        self._over = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

        workspace.begin_epoch()
        self._exits = ExitFollower(workspace.stacks)
        self._start_task(self._start_fresh(fresh) if fresh else self._start_runtime())
        self._start_task(self._watch())
        self._start_task(self._prune_logs())
        self._ending = tasks.start(self._end_when_over())

    def check(self, check_round: int) -> None:
        self._send(check=check_round)

    def run_warm(self, program: Program) -> None:
        self._start_task(self._start_warm(program))

    def release(self) -> None:
        self._update_attempt(awaits_peers=False)
        self._released.set()

    def stop(self, grace_seconds: float | None, peer_is_dead: bool = False) -> None:
        self._peer_is_dead |= peer_is_dead
        if grace_seconds is None:
            grace_seconds = self._program.grace_seconds if self._program else self._launch.shutdown_seconds
        deadline = time.monotonic() + grace_seconds
        self._deadline = min(self._deadline or deadline, deadline)
        self._over.set()

    async def stack(self) -> str:
        return str(self._output.mask.of(await self._stacks_of(self._children.living())))

    async def survey(self, with_usage: bool) -> None:
        if with_usage:
            self._tell(usage=await measurement.measure(self._children.living))
        await self._follow_the_record(self._children.living(), asked=True)

    async def ended(self) -> None:
        await asyncio.shield(self._ending)

    async def _end_when_over(self) -> None:
        await self._over.wait()
        for task in self._tasks:
            task.cancel()
        with _logging_errors("stop the processes in order"):
            await self._conclude()
        with _logging_errors("kill the processes"):
            await self._children.kill_all()
        with _logging_errors("remove what the run left"):
            await self._workspace.remove_leftovers()
        with _logging_errors("copy the last output"):
            if self._local:
                self._local.close_console()
            self._output.close()
        with _logging_errors("keep what the run wrote"):
            await self._finish_attempt()
        if self._runtime:
            self._runtime.close()
        self._set_waiting_for(None)
        self._tell(ended=True)
        with _logging_errors("replace the helper"):
            self._forker.refresh()
        with _logging_errors("prime the next interpreter"):
            if self._primed:
                self._primed.prime_the_next(self._attempt.succeeded)
            if self._primer.recipe:
                self._primer.prime(self._primer.recipe)

    async def _finish_attempt(self) -> None:
        if local := self._local:
            has_files = self._attempt.has_files or (not self._attempt.succeeded and await local.has_files())
            await local.put_away()
            self._follow_the_numbers()
            self._follow_the_imports(is_last=True)
            saved = self._running and not self._attempt.succeeded and await self._has_saved()
            self._update_attempt(has_files=has_files, saved=saved, paused_at=None, awaits_peers=False)
            is_at_fault = self._fault is not None and self._fault.evidence is not Evidence.VICTIM
            self._tell(excerpt=local.excerpt(is_at_fault))

    async def _has_saved(self) -> bool:
        assert self._program and self._workspace.latest
        stored = self._workspace.latest.stored
        # One worker is enough to look into a folder that all of them share.
        looks = not stored.runs_folder or self._launch.rank == self._program.output_rank
        output = stored.output if looks else None
        return await saving.has_saved(self._workspace.stacks, output, stored.started_at or 0)

    async def _conclude(self) -> None:
        has_exited = self._exit and self._exit.done() and not self._is_in_background
        status = self._exit.result() if self._exit and has_exited else None
        # What the processes do once they are told to stop is no evidence, so this reading is the last.
        living = self._children.living() if self._recorder else []
        ending, is_recorded = None, False
        self._exits.read(living)
        if recorder := self._recorder:
            record = recorder.last_record(living)
            ending, is_recorded = self._output.mask.of(recorder.ending()), record.state not in _NOT_RECORDED
            self._tell_of(recorder, record)
        session = self._local.session if self._local else None
        if session and (cause := session.end()):
            self._update_attempt(session_end=cause)
        hidden = self._exits.failure() if self._running and not session else None
        if status is None:
            await self._stop_gracefully()
            # It was failing already, and had only not finished doing so.
            if recorder and ending and ending.status and any(one.pid in recorder.threads for one in living):
                await self._fail_with(ending.status, ending, is_recorded)
            elif hidden and hidden.joined and hidden.pid not in (one.pid for one in living):
                await self._fail_behind_a_wrapper(hidden, ending)
        # One host that leaves a session, however it does, has broken it.
        elif self._attempt.session_end:
            self._update_attempt(succeeded=True)
        elif status or session or not self._running:
            await self._fail_with(status, ending, is_recorded)
        elif hidden := hidden or self._exits.failure_in(self._output.tail()) or self._judge_early_errors():
            await self._fail_behind_a_wrapper(hidden, ending)
        elif not self._fault:
            self._update_attempt(succeeded=True)

    def _judge_early_errors(self) -> Note | None:
        assert self._program and self._recorder
        given = os.environ | self._program.env
        failure = self._exits.judge_early_errors(self._program.command, given, self._output.tail())
        self._tell_notices(self._recorder)
        return failure

    async def _fail_with(self, status: int, ending: diagnosis.Ending | None, is_recorded: bool) -> None:
        output = self._output.tail()
        fault = await self._evidence.fault_of(status, output, self._running, ending, is_recorded)
        if self._program and self._directory and fault.reason is Reason.PROGRAM_FAILED:
            fault = scripts.with_hint(fault, self._program.command, self._directory)
        self._fail(fault)

    async def _fail_behind_a_wrapper(self, note: Note, ending: diagnosis.Ending | None) -> None:
        note = note._replace(error=self._output.mask.of(note.error))
        self._fail(await self._evidence.fault_behind(note, self._output.tail(), ending))

    async def _stop_gracefully(self) -> None:
        """Waits for the whole tree: a shell dies at SIGTERM while the trainer under it is still saving."""
        if self._deadline is None or not (self._running or (self._exit and not self._fault)):
            return
        if not self._running and time.monotonic() < self._deadline:
            self._send(shutdown=True)
        termination = Termination(self._children.living() if self._running else [], self._would_not_notice)
        began = time.monotonic()
        while (living := self._children.living()) and time.monotonic() < self._deadline:
            termination.signal(living)
            await self._children.next_exit(0.1)
        # Without a peer, or after a failure of its own, it could not have saved anyway.
        if self._recorder and self._running and not (self._fault or self._peer_is_dead):
            seconds, threads = round(self._deadline - began), self._recorder.threads
            await tell_of_the_kill(living, seconds, self._workspace.stacks, threads)
            self._tell_notices(self._recorder)

    def _would_not_notice(self, process: Process) -> bool:
        """Had JAX not swallowed it, SIGTERM would end such a process at once, too."""
        marker = (
            self._workspace.stacks / f"{process.pid}{NO_HANDLER if self._peer_is_dead else IGNORES_SIGTERM}"
        )
        marked = os.path.exists(marker)  # noqa: PTH110 - Path.exists raises if the folder is unreadable
        return marked and self._program is not None and not self._program.grace_was_chosen

    async def _start_runtime(self) -> None:
        await chips.wait_until_free()
        ours, theirs = socket.socketpair()
        reader, self._runtime = await asyncio.open_connection(sock=ours)
        descriptors = [theirs.detach(), self._output.pipe(marks.Kind.OUT), self._output.pipe(marks.Kind.ERR)]
        try:
            self._exits.command_pid = await self._forker.fork(descriptors)
            self._end_with(self._children.exit_of(self._exits.command_pid))
        except ChildProcessError as error:
            self._abort(Fault(Reason.RUNTIME_CRASHED, Evidence.OWN, f"could not start a runtime: {error}"))
            return
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        self._send(
            launch=asdict(self._launch),
            variables=variables.for_launch(self._launch, self._workspace),
            saved_code=self._workspace.saved_code(variables.shared_cache(self._launch.compilation_cache)),
        )
        try:
            async for line in reader:
                self._on_message(json.loads(line))
        except ConnectionError:
            # The runtime has died, and its exit will say how.
            return

    def _on_message(self, changes: dict[str, Any]) -> None:
        report = wire.decode(Report, {"boot": "", **changes})
        if report.fault and report.fault.reason is Reason.START_FAILED:
            self._abort(report.fault)
        elif report.fault:
            self._fail(self._evidence.explained(replace(report.fault, output=self._output.tail())))
        else:
            self._tell(**{name: getattr(report, name) for name in changes})
        if report.stage is Stage.VERIFIED and self._launch.preload:
            self._primer.prime_until_a_run_shows_more(Recipe.for_preload(self._launch, self._workspace))

    async def _start_fresh(self, program: Program) -> None:
        local = self._begin_attempt(program)
        stdout, stderr = self._output.pipe(marks.Kind.OUT), self._output.pipe(marks.Kind.ERR)
        try:
            prepared = await self._prepare(program, local)
            self._set_waiting_for("its chips to be free")
            await chips.wait_until_free()
            environment = variables.for_epoch(self._launch, self._workspace) | prepared.variables
            if program.primed:
                self._set_waiting_for("its packages to be imported")
                self._primed = PrimedAttempt(
                    program, environment, self._primer, self._workspace, self._launch, self._output
                )
                self._end_with(await self._primed.start(prepared.directory, stdout, stderr, local.console))
            else:
                options = {"cwd": prepared.directory, "env": environment, "stdout": stdout, "stderr": stderr}
                options |= local.console.process_options() if local.console else {}
                scripts.check(program.command, prepared.directory, environment)
                self._exits.command_pid = self._children.spawn(program.command, **options)
                self._directory = prepared.directory
                self._end_with(self._children.exit_of(self._exits.command_pid))
            self._started()
        except _CANNOT_START as error:
            self._abort_start(error)
        finally:
            os.close(stdout)
            os.close(stderr)

    async def _start_warm(self, program: Program) -> None:
        local = self._begin_attempt(program)
        try:
            prepared = await self._prepare(program, local)
        except _CANNOT_START as error:
            self._abort_start(error)
            return
        self._send(
            run=program.command,
            variables=prepared.variables,
            directory=str(prepared.directory),
            code=list(map(str, prepared.code)),
            packages=prepared.packages and str(prepared.packages),
            stdin=local.console and local.console.path,
        )
        self._started()

    async def _prepare(self, program: Program, local: LocalAttempt) -> Prepared:
        prepared = await local.prepare(self._children, self._set_waiting_for)
        if program.starts_together:
            self._set_waiting_for(None)
            self._update_attempt(prepared=True, awaits_peers=True)
            await self._released.wait()
        self._exits.forget_early_errors()
        return prepared

    def _abort_start(self, error: Exception) -> None:
        if isinstance(error, SetupFailed):
            output = self._output.tail()
            self._abort(Fault(Reason.START_FAILED, Evidence.OWN, str(error), output, error.exit_code))
        else:
            self._abort(diagnosis.of_start_error(error))

    async def _watch(self) -> None:
        frozen_polls = 0
        while frozen_polls < _POLLS_UNTIL_FROZEN:
            await asyncio.sleep(_WATCH_SECONDS)
            living = self._children.living()
            self._follow_the_debugger(living)
            self._follow_the_exits(living)
            self._follow_the_session()
            self._follow_the_numbers()
            self._follow_the_imports()
            await self._follow_the_record(living)
            frozen = [process for process in living if process.frozen and process.is_python]
            frozen_polls = frozen_polls + 1 if frozen else 0
            if self._program and self._program.stall_seconds:
                quiet = time.monotonic() - self._output.last_written > self._program.stall_seconds
                if quiet != self._attempt.quiet:
                    self._update_attempt(quiet=quiet)
        self._tell(stack=await self._stacks_of(frozen))
        message = f"stopped responding: its {'program' if self._running else 'runtime'} was frozen"
        self._fail(Fault(Reason.WORKER_UNRESPONSIVE, Evidence.SILENT, message, self._output.tail()))
        self.stop(0)

    def _follow_the_debugger(self, living: list[Process]) -> None:
        """One worker that is not quiet is enough for the operator to see neither a hang nor a stall."""
        if not (self._program and self._local and self._recorder):
            return
        place = pauses.place(self._workspace.stacks, [process.pid for process in living])
        is_preparing = self._program.starts_together and not self._running
        console = self._local.console
        if place or self._attempt.paused_at or is_preparing or (console and console.is_in_use):
            self._recorder.reset_hang_timer()
            self._output.last_written = time.monotonic()
        if place != self._attempt.paused_at:
            self._update_attempt(paused_at=place)

    def _follow_the_exits(self, living: list[Process]) -> None:
        if not (self._running and self._recorder):
            return
        self._exits.read(living)
        if self._exits.waits_for_threads:
            self._recorder.reset_hang_timer()
            self._output.last_written = time.monotonic()
        if self._exits.has_returned != self._attempt.returned:
            self._update_attempt(returned=not self._attempt.returned)

    def _follow_the_session(self) -> None:
        session = self._local.session if self._local else None
        if session and (cause := session.overdue_end(self._running)):
            self._update_attempt(session_end=cause)
            self.stop(0)

    def _follow_the_numbers(self) -> None:
        numbers = self._numbers | reported.read(self._workspace.reported) if self._program else {}
        if numbers != self._numbers:
            self._numbers = reported.valid(numbers)
            self._tell(numbers=self._numbers)

    def _follow_the_imports(self, is_last: bool = False) -> None:
        if self._local and (seconds := self._local.import_seconds(is_last)) > self._attempt.import_seconds:
            self._update_attempt(import_seconds=seconds)

    async def _follow_the_record(self, living: list[Process], asked: bool = False) -> None:
        if self._recorder:
            record = await self._recorder.record(living, asked)
            if not self._over.is_set():
                self._tell_of(self._recorder, record)
                if self._primed:
                    self._primed.follow(record)

    def _tell_of(self, recorder: Watch, record: Record) -> None:
        self._record = record
        self._tell(record=record)
        self._tell_notices(recorder)
        if fault := recorder.fault():
            self._fail(replace(fault, output=self._output.tail()))

    def _tell_notices(self, recorder: Watch) -> None:
        notices = (*recorder.notices(), *self._exits.notices(), *(self._local.notices if self._local else ()))
        if notices != self._attempt.notices:
            self._update_attempt(notices=notices)

    async def _stacks_of(self, processes: list[Process]) -> str:
        threads = self._recorder.threads if self._recorder else {}
        return await stacks.capture(processes, self._workspace.stacks, threads)

    async def _prune_logs(self) -> None:
        await asyncio.sleep(_WATCH_SECONDS)
        while True:
            await asyncio.to_thread(self._evidence.libtpu_logs.prune)
            await asyncio.sleep(_PRUNE_SECONDS)

    def _begin_attempt(self, program: Program) -> LocalAttempt:
        self._recorder = Watch(self._workspace.stacks, program.hang_seconds)
        self._evidence = ExitEvidence(os.environ if program.warm else os.environ | program.env)
        self._program, self._attempt = program, Attempt(program.uid, program.attempt)
        self._local = local = LocalAttempt(program, self._launch, self._workspace, self._output)
        self._start_task(self._report_a_slow_start())
        self._start_task(
            local.keep_up(
                lambda excerpt: self._tell(excerpt=excerpt), lambda: self._update_attempt(has_files=True)
            )
        )
        return local

    async def _report_a_slow_start(self) -> None:
        await asyncio.sleep(_SLOW_START_SECONDS)
        self._start_is_slow = True
        self._set_waiting_for(self._waiting_for)

    def _set_waiting_for(self, what: str | None) -> None:
        self._waiting_for = what
        if self._start_is_slow and what != self._attempt.waiting_for:
            self._update_attempt(waiting_for=what)

    def _started(self) -> None:
        self._running = True
        self._set_waiting_for(None)
        self._tell(stage=Stage.RUNNING)

    def _end_with(self, exit: "asyncio.Future[int]") -> None:
        self._exit = exit
        self._exit.add_done_callback(self._on_exit)

    def _on_exit(self, exit: "asyncio.Future[int]") -> None:
        is_a_command = self._running and self._program and not self._program.session
        if is_a_command and not (exit.cancelled() or exit.result() or self._over.is_set()):
            with _logging_errors("look for processes in the background"):
                background = Background(self._children, self._exits, self._workspace.stacks)
                self._is_in_background = bool(background.processes)
        if self._is_in_background:
            self._start_task(self._await_the_background(background))
        else:
            self._over.set()

    async def _await_the_background(self, background: Background) -> None:
        if fault := await background.wait(lambda: self._record):
            self._fail(replace(fault, output=self._output.tail()))
        self._is_in_background = False
        self._over.set()

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        if self._over.is_set():
            # Nothing would cancel it, and it could write to the next epoch's report.
            work.close()
        else:
            self._tasks.add(tasks.start(work, self._on_task_failure))

    def _on_task_failure(self, error: BaseException) -> None:
        self._fail(diagnosis.of_agent_error(error, self._running))
        self.stop(None)

    def _send(self, **command: Any) -> None:
        if self._runtime:
            self._runtime.write(json.dumps(command).encode() + b"\n")

    def _tell(self, **changes: Any) -> None:
        """Whatever a program wrote may hold one of its secrets."""
        self._tell_unmasked(**{name: self._output.mask.of(value) for name, value in changes.items()})

    def _update_attempt(self, **changes: Any) -> None:
        self._attempt = replace(self._attempt, **changes)
        self._tell(attempt=self._attempt)

    def _abort(self, fault: Fault) -> None:
        """Ends the epoch with no grace period: no program has started."""
        self._fail(fault)
        self._over.set()

    def _fail(self, fault: Fault) -> None:
        """Only the first fault counts: any later one is its consequence."""
        if not self._fault:
            self._fault = fault = self._output.mask.of(fault)
            log.warning("This worker %s.", fault.message)
            self._tell(fault=fault)
