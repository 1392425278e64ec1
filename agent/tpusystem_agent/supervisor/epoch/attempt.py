"""One attempt of a run on this worker, apart from its processes: what it needs first, and what it leaves."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model import environment, run_folders
from tpusystem.model.orders import Launch, Program
from tpusystem.model.reports import EXCERPT_LIMIT, Excerpt, Notice, NoticeReason
from tpusystem_agent.ipc import notices
from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.local_cache.pod_cache import PodCache
from tpusystem_agent.supervisor.disk import excerpts, packing
from tpusystem_agent.supervisor.disk.log_writer import LogWriter
from tpusystem_agent.supervisor.monitoring.session_timer import SessionTimer
from tpusystem_agent.supervisor.processes.children import Children
from tpusystem_agent.supervisor.secrets import run_secrets
from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins
from tpusystem_agent.supervisor.starting import variables
from tpusystem_agent.supervisor.starting.dependencies.installation import Installation
from tpusystem_agent.supervisor.starting.workspace import Workspace
from tpusystem_agent.supervisor.stdio.console import Console
from tpusystem_agent.supervisor.stdio.output import OutputCopier

_LONGEST_PAUSE_SECONDS = 30


@dataclass(frozen=True)
class Prepared:
    variables: dict[str, str]
    directory: Path
    code: list[Path]
    packages: Path | None
    """Of its requirements."""


class LocalAttempt:
    def __init__(self, program: Program, launch: Launch, workspace: Workspace, output: OutputCopier) -> None:
        self._program = program
        self._launch = launch
        self._workspace = workspace
        self._output = output
        self._is_first_process = launch.rank == program.output_rank
        worker = run_folders.worker_name(launch.slice_id, launch.worker_id, launch.slices)
        self._latest = workspace.begin_attempt(program, worker)
        self._stored = stored = self._latest.stored
        self._is_new_pod = not stored.folders[0].own.exists()
        self._log = LogWriter(
            stored.log_folder, disk_allowance(), lambda: workspace.in_thread(stored.copy_log)
        )
        output.begin(program, self._log)
        if program.stdin and self._is_first_process:
            self._latest.console = Console(program.terminal, output.from_terminal)
        if program.session:
            self._latest.session = SessionTimer(program.session, workspace.stacks, self._is_first_process)
            self._latest.output = output
        self._import_seconds = 0
        self._logins: StoredLogins | None = None
        self._directory = Path()
        self.notices: tuple[Notice, ...] = ()

    @property
    def console(self) -> Console | None:
        return self._latest.console

    @property
    def session(self) -> SessionTimer | None:
        return self._latest.session

    async def prepare(self, children: Children, waiting_for: Callable[[str], None]) -> Prepared:
        program, workspace = self._program, self._workspace
        if program.attempt > 1 and (loss := await workspace.in_thread(self._loss)):
            self.notices = (Notice(NoticeReason.FILES_LOST, loss),)
        if not program.set_up_only:
            await asyncio.to_thread(PodCache(workspace.compilation_cache).note_run, program.uid, time.time())
        code = await workspace.lay_out(program, waiting_for)
        if crowding := self._latest.crowding:
            self.notices += (Notice(NoticeReason.OUTPUTS_HELD, crowding),)
        directory = (code[0] if code else Path.cwd()) / (program.working_dir or "")
        if not directory.is_dir():
            raise LookupError(f"its workingDir {directory} is no folder")
        await workspace.in_thread(self._stored.note_directory, directory)
        secrets = await run_secrets.read(program, waiting_for)
        self._output.mask = run_secrets.Mask(secrets.values())
        if secrets:
            self._logins = await workspace.in_thread(StoredLogins, secrets.values())
            self._directory = directory
        added, packages = secrets | {environment.OUTPUT_DIR: str(self._stored.output)}, None
        installation = Installation(workspace, children, self._output, waiting_for)
        if installed := await installation.prepare(program, directory, secrets):
            added |= installed.variables
            packages = installed.packages
            if self._logins and "HOME" in installed.variables:
                await workspace.in_thread(self._logins.add_home, installed.variables["HOME"])
        # On the path too, for the image's scripts, which name the image's own interpreter.
        own = variables.for_program(program, workspace, [*code, *filter(None, [packages])]) | added
        for_others = {name: value for name, value in own.items() if name not in secrets}
        self._latest.variables = variables.of_a_run_for_others(for_others, self._launch)
        await workspace.in_thread(self._stored.note_start)
        if self.console:
            waiting_for("somebody to attach to its input")
            await self.console.first_client()
        return Prepared(own, directory, code, packages)

    async def keep_up(
        self, tell_excerpt: Callable[[Excerpt | None], None], tell_of_files: Callable[[], None]
    ) -> None:
        """For the case that this worker dies without a last word."""
        pause, logged, has_files = 1, 0, False
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if logged < self._log.size:
                logged = self._log.size
                tell_excerpt(self.excerpt(is_at_fault=False))
                await self._workspace.in_thread(self._stored.copy_log)
            if not has_files and (has_files := await self.has_files()):
                tell_of_files()

    def import_seconds(self, is_last: bool) -> int:
        """0 while it grows, and on all workers but one: each new figure is a write of the run's status."""
        if self._program.primed or not self._is_first_process:
            return 0
        before, self._import_seconds = self._import_seconds, notices.import_seconds(self._workspace.stacks)
        return self._import_seconds if is_last or before == self._import_seconds else 0

    async def has_files(self) -> bool:
        return await asyncio.to_thread(self._stored.has_files)

    def excerpt(self, is_at_fault: bool) -> Excerpt | None:
        is_wanted = is_at_fault or self._is_first_process
        return self._stored.excerpt(
            EXCERPT_LIMIT if is_wanted else excerpts.limit_among(self._launch.world_size)
        )

    def close_console(self) -> None:
        if console := self._latest.console:
            self._latest.console = None
            console.close()

    async def put_away(self) -> None:
        """Once its processes are gone and its log is closed."""
        self._latest.is_running = False
        if self._logins:
            downloads = [self._directory / path for path in self._program.download if path]
            outputs = [self._stored.output, *downloads]
            await self._workspace.in_thread(self._logins.remove, self._directory, outputs)
        results, mask = self._workspace.results, self._output.mask
        await results.put_away(self._stored)
        # What a session has made is for its owner.
        if not self._program.session:
            limit = packing.limit_among(1 if self._is_first_process else self._launch.world_size)
            await results.pack(self._stored, limit, mask.finds)

    def _loss(self) -> str | None:
        """Completes a sentence that begins with the worker's name."""
        if self._is_new_pod and int(self._program.ranks_with_files, 16) >> self._launch.rank & 1:
            advice = f"write them to ${environment.OUTPUT_DIR}"
            advice += "" if self._program.runs_folder else ", and run `kubectl tpu storage create`"
            return f"is a new pod, without the files that the run wrote on the old one. Next time, {advice}"
        if names := self._stored.files_of_earlier_attempts():
            return (
                f"starts again without what the run wrote in its working folder: {names}. `kubectl tpu cp` "
                f"still fetches what no later attempt writes again. Files in ${environment.OUTPUT_DIR} "
                "stay in place"
            )
        return None
