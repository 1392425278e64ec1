"""Packs an attempt's outputs to travel with its run, if they are few and small."""

import stat
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from tpusystem.model import small_outputs
from tpusystem.model.reports import SMALL_OUTPUTS_LIMIT, PackedOutputs
from tpusystem.remote import receipts
from tpusystem.remote.run_files import FileSource, RunFiles, real
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt

# The operator holds every worker's report.
_BYTES_FOR_A_SYSTEM = 4 << 20


def limit_among(workers: int) -> int:
    return min(_BYTES_FOR_A_SYSTEM // workers, SMALL_OUTPUTS_LIMIT)


def pack(attempt: StoredAttempt, limit: int, has_a_secret: Callable[[bytes], bool]) -> PackedOutputs | None:
    """Also returns None if a file holds a secret: more people may read a run than may reach its pods."""
    work, folder = Path(attempt.work), attempt.folders[0]
    sources = {small_outputs.OUTPUT: FileSource(real(folder.output))}
    sources |= {small_outputs.download_name(at): one for at, one in RunFiles(work, [folder]).downloads()}
    named = (
        ((top / path.relative_to(source.path)).as_posix(), (path, status))
        for top, source in zip(map(Path, sources), sources.values(), strict=True)
        for path, status in source.files()
    )
    files = dict(islice(named, small_outputs.MOST_FILES + 1))
    if (
        not 0 < len(files) <= small_outputs.MOST_FILES
        or receipts.size_of(files.values()) > small_outputs.MOST_BYTES
        or not all(stat.S_ISREG(status.st_mode) and name.isprintable() for name, (_, status) in files.items())
    ):
        return None
    entries = [(name, status.st_mode, path.read_bytes()) for name, (path, status) in files.items()]
    if any(has_a_secret(name.encode()) or has_a_secret(content) for name, _, content in entries):
        return None
    data, size = small_outputs.pack(entries), receipts.size_of(dict(files.values()).items())
    return PackedOutputs(attempt.uid, attempt.attempt, size, data) if len(data) <= limit else None
