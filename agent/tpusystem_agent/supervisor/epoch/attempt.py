"""One attempt of a run on this worker, apart from its processes: what it needs first, and what it leaves."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tpusystem.model import commands, environment, run_folders
from tpusystem.model.orders import Launch, Program
from tpusystem.model.reports import EXCERPT_LIMIT, Evidence, Fault, Notice, NoticeReason
from tpusystem_agent.failures import missing_modules
from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.local_cache.pod_cache import PodCache
from tpusystem_agent.supervisor.disk import (
    earlier_outputs,
    excerpts,
    input_folder,
    local_checkpoints,
    packing,
    shared_caches,
)
from tpusystem_agent.supervisor.disk.log_writer import LogWriter
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.epoch.pod_services import PodServices
from tpusystem_agent.supervisor.latest_attempt import LatestAttempt
from tpusystem_agent.supervisor.monitoring.exits import saving
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.monitoring.session_timer import SessionTimer
from tpusystem_agent.supervisor.reporter import Reporter
from tpusystem_agent.supervisor.secrets import run_secrets
from tpusystem_agent.supervisor.secrets.mask import Mask
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.priming import step_text
from tpusystem_agent.supervisor.starting.priming.recipe import Recipe
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier

# Most pods never need these, so they are imported at their first use.
if TYPE_CHECKING:
    from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins
    from tpusystem_agent.supervisor.starting.dependencies.installation import Installed

_LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class PreparedProgram:
    program: Program
    variables: dict[str, str]
    """What the run adds to the epoch's."""
    directory: Path
    code: list[Path]
    """The folders that its own modules are imported from."""
    packages: Path | None
    """The folder of its requirements."""
    console: Console | None


class LocalAttempt:
    def __init__(
        self,
        program: Program,
        launch: Launch,
        pod: PodServices,
        reporter: Reporter,
        output: OutputCopier,
        events: ProgramEvents,
    ) -> None:
        self.program = program
        self.is_first_process = launch.rank == program.output_rank
        self._launch = launch
        self._pod = pod
        self._reporter = reporter
        self._output = output
        self._events = events
        self._stored = stored = StoredAttempt(
            work=str(pod.paths.work),
            run=program.name,
            uid=program.uid,
            attempt=program.attempt,
            worker=run_folders.worker_name(launch.slice_id, launch.worker_id, launch.slices),
            runs_folder=program.runs_folder,
            download=program.download,
        )
        if (earlier := program.earlier_outputs) and earlier.in_storage:
            stored.inherited_output = str(earlier_outputs.folders_of(earlier, stored)[-1].output)
        self._is_new_pod = not stored.folders[0].own.exists()
        self._log = LogWriter(stored.log_folder, disk_allowance(), lambda: pod.disk.run(stored.copy_log))
        output.begin(program, self._log)
        takes_input = program.stdin and self.is_first_process
        self.console = Console(program.terminal, output.from_terminal) if takes_input else None
        self.session = SessionTimer(program.session, self.is_first_process) if program.session else None
        self._latest = LatestAttempt(
            stored, events, self.console, self.session, output if self.session else None
        )
        pod.control_socket.latest = self._latest
        self._logins: StoredLogins | None = None
        self._released = asyncio.Event()

    async def prepare(self) -> PreparedProgram:
        """Returns once the program may start."""
        program, pod, waiting_for = self.program, self._pod, self._reporter.set_waiting_for
        code = await self._lay_out_files()
        directory = (code[0] if code else Path.cwd()) / (program.working_dir or "")
        if not directory.is_dir():
            raise LookupError(f"its workingDir {directory} is no folder")
        await pod.disk.run(self._stored.note_directory, directory)
        secrets = await run_secrets.read(program, waiting_for)
        self._output.mask = Mask(secrets.values())
        if secrets:
            from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins

            self._logins = await pod.disk.run(StoredLogins, secrets.values(), program.env, directory)
        added, packages = secrets | {environment.OUTPUT_DIR: str(self._stored.output)}, None
        if installed := await self._install(directory, secrets):
            added |= installed.variables
            packages = installed.packages
            if self._logins and "HOME" in installed.variables:
                await pod.disk.run(self._logins.add_home, installed.variables["HOME"])
        # The packages go on PYTHONPATH too, because the image's scripts name the image's own interpreter.
        own = variables.for_program(program, pod.paths, [*code, *filter(None, [packages])]) | added
        command = commands.expanded(program.command, variables.for_epoch(self._launch, pod.paths) | own)
        without_secrets = {name: value for name, value in own.items() if name not in secrets}
        self._latest.variables = variables.for_visitors(without_secrets, self._launch)
        await pod.disk.run(self._note_start)
        if program.first_imports:
            self._prime(own, directory)
        await self._wait_for_input_and_peers()
        return PreparedProgram(
            replace(program, command=command), own, directory, code, packages, self.console
        )

    def release(self) -> None:
        """Says that all of its peers are prepared too."""
        self._reporter.update_attempt(awaits_peers=False)
        self._released.set()

    async def sync_logs_periodically(self) -> None:
        """Keeps the excerpt and the volume's copy of the log recent, in case this worker dies suddenly."""
        pause, logged = 1, 0
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if logged < self._log.size:
                logged = self._log.size
                self._report_excerpt(is_at_fault=False)
                await self._pod.disk.run(self._stored.copy_log)
            self._reporter.update_attempt(has_files=await self._has_files())

    async def with_hint(self, fault: Fault) -> Fault:
        files = self._pod.paths.files
        directory = files / (self.program.working_dir or "")
        with suppress(OSError):
            return await asyncio.to_thread(missing_modules.with_hint, fault, self.program, files, directory)
        return fault

    def close_console(self) -> None:
        if console := self._latest.console:
            self._latest.console = None
            console.close()

    async def finish(self, has_started: bool) -> None:
        """Call it once the attempt's processes are gone and its log is closed."""
        attempt, fault = self._reporter.attempt, self._reporter.fault
        has_files = attempt.has_files if attempt.succeeded else await self._has_files()
        await self._put_away()
        saved = has_started and not attempt.succeeded and await self._has_saved()
        self._reporter.update_attempt(has_files=has_files, saved=saved, paused_at=None, awaits_peers=False)
        self._report_excerpt(is_at_fault=fault is not None and fault.evidence is not Evidence.VICTIM)

    async def _lay_out_files(self) -> list[Path]:
        pod, reporter = self._pod, self._reporter
        pod.leftovers.begin_run()
        reporter.set_waiting_for("the last run's files to be put away")
        if loss := await pod.disk.run(self._take_over_the_disk):
            reporter.add_start_notice(Notice(NoticeReason.FILES_LOST, loss))
        earlier = self.program.earlier_outputs
        if earlier and (loss := await pod.results.take_over(earlier, self._stored, self._launch.rank)):
            reporter.add_start_notice(Notice(NoticeReason.FILES_LOST, loss))
        if crowding := await pod.results.make_room(self._stored, self.program.released_outputs):
            reporter.add_start_notice(Notice(NoticeReason.OUTPUTS_HELD, crowding))
        if self.program.inputs and not self.program.set_up_only:
            await pod.disk.run(input_folder.lay_out, pod.paths.inputs, self.program.inputs, self._stored)
        return await pod.code.lay_out(self.program, reporter.set_waiting_for)

    async def _install(self, directory: Path, secrets: dict[str, str]) -> "Installed | None":
        program, pod = self.program, self._pod
        if not (program.requirements or program.setup or pod.paths.environments.exists()):
            return None
        from tpusystem_agent.supervisor.starting.dependencies.downloads import SharedDownloads
        from tpusystem_agent.supervisor.starting.dependencies.installation import Installation

        downloads = None
        if program.runs_folder:
            shelf = shared_caches.folder_of(program.runs_folder, program.owner) / "uv"
            has_peers = self._launch.world_size > 1 and not program.set_up_only
            signal = self._stored.folders[-1].wheels_ready(program.attempt) if has_peers else None
            downloads = SharedDownloads(shelf, signal, self.is_first_process, pod.disk)
        installation = Installation(
            pod.paths, pod.disk, pod.children, self._output, self._reporter.set_waiting_for, downloads
        )
        return await installation.prepare(program, directory, secrets)

    def _prime(self, own: dict[str, str], directory: Path) -> None:
        """A spare has seen no attempt of the run, so it goes by what a member imported."""
        launch, paths = self._launch, self._pod.paths
        environment = variables.for_epoch(launch, paths) | own
        recipe = Recipe.for_runs_like(self.program, environment, directory, launch, paths)
        self._pod.primer.prime(replace(recipe, steps=step_text.decoded(self.program.first_imports)))

    def _note_start(self) -> None:
        self._latest.save_variables(self._pod.paths)
        self._stored.note_start()

    def _take_over_the_disk(self) -> str | None:
        """Returns what this attempt lacks of the files that earlier ones wrote."""
        # This comes first, because the last run may have filled the disk.
        self._pod.code.tidy(self.program)
        local_checkpoints.hand_to(self.program, self._launch, self._pod.paths.work)
        shared_caches.link_hugging_face(self.program.runs_folder, self.program.owner)
        if not self.program.set_up_only:
            PodCache(self._pod.paths.compilation_cache).note_run(self.program.uid, time.time())
        return self._lost_files() if self.program.attempt > 1 else None

    def _lost_files(self) -> str | None:
        """Completes a sentence that begins with the worker's name."""
        if self._is_new_pod and int(self.program.ranks_with_files, 16) >> self._launch.rank & 1:
            advice = f"write them to ${environment.OUTPUT_DIR}"
            advice += "" if self.program.runs_folder else ", and run `kubectl tpu storage create`"
            return f"is a new pod, without the files that the run wrote on the old one. Next time, {advice}"
        if names := self._stored.files_of_earlier_attempts():
            return (
                f"starts again without what the run wrote in its working folder: {names}. `kubectl tpu cp` "
                f"still fetches what no later attempt writes again. Files in ${environment.OUTPUT_DIR} "
                "stay in place"
            )
        return None

    async def _wait_for_input_and_peers(self) -> None:
        if self.console:
            self._reporter.set_waiting_for("somebody to attach to its input")
            await self.console.first_client()
        if self.program.starts_together:
            self._reporter.set_waiting_for(None)
            self._reporter.update_attempt(prepared=True, awaits_peers=True)
            await self._released.wait()

    async def _put_away(self) -> None:
        self._latest.is_running = False
        if self._logins:
            outputs = [self._stored.output, *map(Path, filter(None, self.program.download))]
            await self._pod.disk.run(self._logins.remove, outputs)
        limit = packing.limit_among(1 if self.is_first_process else self._launch.world_size)
        pack = partial(packing.pack, limit=limit, has_a_secret=self._output.mask.finds)
        # What a session has made is for its owner alone, so it does not travel with the run.
        await self._pod.results.put_away(self._stored, None if self.session else pack)

    async def _has_files(self) -> bool:
        return self._reporter.attempt.has_files or await asyncio.to_thread(self._stored.has_files)

    async def _has_saved(self) -> bool:
        # One worker is enough to look into a folder that all of them share.
        output = self._stored.output if self.is_first_process or not self._stored.runs_folder else None
        return await saving.has_saved(self._events, output, self._stored.started_at or 0)

    def _report_excerpt(self, is_at_fault: bool) -> None:
        is_wanted = is_at_fault or self.is_first_process
        limit = EXCERPT_LIMIT if is_wanted else excerpts.limit_among(self._launch.world_size)
        self._reporter.update(excerpt=self._stored.excerpt(limit))
