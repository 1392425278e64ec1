"""Takes the start and the end of a stored log: as much of them as fits a size once compressed."""

from pathlib import Path

from tpusystem.model import excerpts
from tpusystem.model.reports import EXCERPT_LIMIT
from tpusystem.remote.logs import StoredLog, segment_path, segments

# Any worker may turn out to be the culprit, and the operator holds all of their reports.
_BYTES_FOR_A_SYSTEM = 1 << 20
_SMALLEST_LIMIT = 1 << 10
_USUAL_COMPRESSION = 8


def limit_among(workers: int) -> int:
    return min(max(_BYTES_FOR_A_SYSTEM // workers, _SMALLEST_LIMIT), EXCERPT_LIMIT)


def take(folder: Path, run: str, attempt: int, limit: int) -> str | None:
    size = limit * _USUAL_COMPRESSION
    try:
        while len(data := excerpts.pack(_start_and_end(folder, run, attempt, size))) > limit:
            size = size * 2 // 3
    except (OSError, IndexError):
        return None
    return data


def _start_and_end(folder: Path, run: str, attempt: int, size: int) -> bytes:
    spans, log = segments(folder), StoredLog([folder], run, attempt)
    start = b""
    if spans[0].start == 0:
        with segment_path(folder, 0).open("rb") as file:
            start = file.read(size // 4)
    start = start[: start.rfind(b"\n") + 1]
    log.offset = len(start)
    if (cut := spans[-1].stop - (size - len(start))) <= log.offset:
        return start + b"".join(log.read())
    span = next(span for span in spans if span.stop > cut)
    with segment_path(folder, span.start).open("rb") as file:
        file.seek(max(cut - span.start, 0))
        file.readline()
        return start + log.skip_to(span.start + file.tell()) + b"".join(log.read())
