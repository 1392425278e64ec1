"""Puts a run's own files in place. It fetches and unpacks only what the pod does not have yet."""

import threading
from collections.abc import Callable
from pathlib import Path

from tpusystem.model import archive
from tpusystem.model.commands import relative_path
from tpusystem.model.orders import Program
from tpusystem_agent.local_cache import large_files
from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.local_cache.chunks import ChunkCache, Fetch
from tpusystem_agent.local_cache.trees import Trees
from tpusystem_agent.supervisor.disk.disk_thread import DiskThread
from tpusystem_agent.supervisor.disk.paths import Paths

_SHARE_FOR_CHUNKS = 16
_SHARE_FOR_TREES = 8


class CodeStore:
    def __init__(self, paths: Paths, disk: DiskThread, fetch: Fetch) -> None:
        self._paths = paths
        self._disk = disk
        self._chunks = ChunkCache(paths.chunks, fetch, disk_allowance() // _SHARE_FOR_CHUNKS)
        self._trees = Trees(paths.files, paths.trees, disk_allowance() // _SHARE_FOR_TREES)

    def tidy(self, program: Program) -> None:
        """Removes what the last run wrote in its folder. Call it in the disk thread, before `lay_out`."""
        self._trees.tidy()
        if not program.large_files:
            large_files.give_way(self._paths.large_files)

    async def lay_out(self, program: Program, waiting_for: Callable[[str], None]) -> list[Path]:
        """Replaces the last run's files with this one's, and returns the folders to import its code from."""
        digests, inline = [], {str(relative_path(name)): text for name, text in program.files.items()}
        waiting_for("its code")
        # A session may be sent files later.
        if not (program.archive or program.files or program.session):
            await self._disk.run(self._clear_for, [], inline)
            return []
        if program.archive:
            await self._chunks.obtain([program.archive])
            digests = archive.listed_in(self._chunks.read(program.archive))
        if missing := await self._disk.run(self._lay_out_from_the_cache, digests, inline):
            waiting_for(f"its code ({len(missing)} chunk{'' if len(missing) == 1 else 's'})")
            await self._chunks.obtain(missing)
            await self._disk.run(self._write_files, missing, inline)
        if program.large_files:
            waiting_for("its large files to be copied from storage")
            await self._lay_out_large_files(program)
        return [folder for folder in (self._paths.files, self._paths.files / "src") if folder.is_dir()]

    async def _lay_out_large_files(self, program: Program) -> None:
        paths, stopped = self._paths, threading.Event()
        try:
            await self._disk.run(
                large_files.lay_out, paths.files, paths.large_files, program.runs_folder, stopped
            )
        finally:
            stopped.set()

    def _lay_out_from_the_cache(self, digests: list[str], inline: dict[str, str]) -> list[str]:
        """Returns the chunks that have yet to be unpacked. If there are none, the files are in place."""
        if missing := self._clear_for(digests, inline):
            self._chunks.prune(digests)
        else:
            self._write_files([], inline)
        return missing

    def _clear_for(self, digests: list[str], inline: dict[str, str]) -> list[str]:
        missing = self._trees.take(digests, inline.keys())
        if missing is None:
            self._paths.discard(self._paths.files)
        return digests if missing is None else missing

    def _write_files(self, missing: list[str], inline: dict[str, str]) -> None:
        self._trees.unpack(missing, self._chunks.read, inline.keys())
        for name, text in inline.items():
            path = self._paths.files / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o755)
