"""The agent's folders on the pod's disk: a run's files, and the caches that outlive an epoch."""

import asyncio
import json
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from tpusystem.model import archive
from tpusystem.model.commands import relative_path
from tpusystem.model.orders import Program

_PARALLEL_FETCHES = 4
_SHARED_CHECKS = "tpusystem-checks"


class Workspace:
    def __init__(self, root: Path, fetch: Callable[[str], Awaitable[bytes]]) -> None:
        self._root = root
        self._fetch = fetch
        self._caches = root / "cache"
        self._pieces = self._caches / "pieces"
        self.compilation_cache = self._caches / "jax"
        self.stacks = root / "stacks"
        self.files = root / "files"
        self._had_a_runtime = False

    def write_json(self, name: str, document: dict[str, Any]) -> Path:
        path = self._root / f"{name}.json"
        path.write_text(json.dumps(document))
        return path

    def begin_epoch(self) -> None:
        _empty(self.stacks)

    def saved_code(self, shared_cache: str | None) -> dict[str, Any]:
        """Where a new runtime finds the checks' code and leaves it: the arguments of `SavedCode`."""
        # A bucket's URL would be slower to ask than the compiler.
        is_folder = shared_cache is not None and shared_cache.startswith("/")
        # Were the shared code to crash a runtime, the next one compiles and replaces it.
        read_shared, self._had_a_runtime = not self._had_a_runtime, True
        return {
            "on_pod": str(self._caches / "checks"),
            "shared": f"{shared_cache}/{_SHARED_CHECKS}" if is_folder else None,
            "read_shared": read_shared,
        }

    def clear_caches(self) -> None:
        shutil.rmtree(self._caches, ignore_errors=True)

    async def lay_out(self, program: Program) -> list[Path]:
        """Writes the run's files, and returns the folders to import its code from."""
        if not program.archive and not program.files:
            return []
        _empty(self.files)
        if program.archive:
            pieces = await self._gather(program.archive)
            await asyncio.to_thread(archive.unpack, (piece.read_bytes() for piece in pieces), self.files)
        for name, text in program.files.items():
            path = self.files / relative_path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            if text.startswith("#!"):
                path.chmod(0o755)
        return [folder for folder in (self.files, self.files / "src") if folder.is_dir()]

    async def _gather(self, name: str) -> list[Path]:
        """Fetches only the pieces that the last archive did not have, and forgets the rest of that one."""
        self._pieces.mkdir(parents=True, exist_ok=True)
        slots = asyncio.Semaphore(_PARALLEL_FETCHES)

        async def obtain(digest: str) -> Path:
            path = self._pieces / relative_path(digest)
            async with slots:
                if not path.exists() or archive.digest_of(path.read_bytes()) != digest:
                    path.write_bytes(await self._fetch(digest))
            return path

        index = await obtain(name)
        pieces = await asyncio.gather(*map(obtain, archive.listed_in(index.read_bytes())))
        for stale in set(self._pieces.iterdir()) - {index, *pieces}:
            stale.unlink()
        return pieces


def _empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
