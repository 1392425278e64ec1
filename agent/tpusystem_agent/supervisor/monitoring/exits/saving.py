"""Whether an attempt has saved anything. Only then can the next one get further by doing the same."""

import asyncio
import contextlib
from pathlib import Path

from tpusystem_agent.ipc import notices
from tpusystem_agent.supervisor.disk import written

_SEARCH_SECONDS = 1
_LOGS = (".log", ".out", ".err")


async def has_saved(epoch_folder: Path, output: Path | None, since: int) -> bool:
    """`since` is by the files' clock. A bucket can be slow to list, and in doubt the attempt has."""
    if notices.read(epoch_folder, notices.SAVED):
        return True
    if output is None:
        return False
    with contextlib.suppress(asyncio.TimeoutError, OSError):
        return await asyncio.wait_for(asyncio.to_thread(_has_new_files, output, since), _SEARCH_SECONDS)
    return True


def _has_new_files(output: Path, since: int) -> bool:
    files = (path for path, _ in written.files_in(output, since))
    return any(path.suffix not in _LOGS and ".tfevents." not in path.name for path in files)
