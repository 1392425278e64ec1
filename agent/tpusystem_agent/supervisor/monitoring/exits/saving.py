"""Whether an attempt has saved anything. Only then can the next one get further by doing the same."""

import asyncio
import contextlib
from pathlib import Path

from tpusystem_agent.supervisor.disk import written
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents

_SEARCH_SECONDS = 1
_LOGS = (".log", ".out", ".err")


async def has_saved(events: ProgramEvents, output: Path | None, since: int) -> bool:
    """`since` is by the files' clock. If a bucket is too slow to list, the answer is yes."""
    if events.has_saved_a_checkpoint():
        return True
    if output is None:
        return False
    with contextlib.suppress(asyncio.TimeoutError, OSError):
        return await asyncio.wait_for(asyncio.to_thread(_has_new_files, output, since), _SEARCH_SECONDS)
    return True


def _has_new_files(output: Path, since: int) -> bool:
    files = (path for path, _ in written.files_in(output, since))
    return any(path.suffix not in _LOGS and ".tfevents." not in path.name for path in files)
