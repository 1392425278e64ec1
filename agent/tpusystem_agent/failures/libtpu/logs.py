"""libtpu's log folder. When a chip fails, it may hold the only words about it."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

from tpusystem_agent.failures.libtpu import log_files, size_limit, words
from tpusystem_agent.failures.libtpu.log_files import LogFile

NEWS_LIMIT = 16384

_MOST_MARKS = 2 * size_limit.MOST_FILES
_MARK_BYTES = 64
_MOST_FILES_READ = 16
_READ_BYTES = 1 << 18
_LINE_BYTES = 1000
# glog's prefix: severity, date, time, thread and place. A message may go on over lines that have none.
_PROBLEM = re.compile(rb"^[WEF]\d{4,8} [\d:.]+ .*(?:\n(?![IWEF]\d{4,8} ).+){0,3}", re.MULTILINE)


class _Mark(NamedTuple):
    """Where a file ended."""

    size: int
    modified_ns: int
    last_bytes: bytes | None


class LibtpuLogs:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """`environment` is that of the process that will load libtpu."""
        self._folder = log_files.folder_of(environment)
        files = log_files.newest(self._folder, _MOST_MARKS) if self._folder else []
        self._marks = {file.inode: _mark(file) for file in files}
        # Marks for all of a huge folder would take too much memory. The rest are known by their age.
        self._unmarked_until_ns = files[-1].modified_ns if len(files) == _MOST_MARKS else -1

    def news(self) -> str:
        """Warnings and errors since this object was made, one per line, the oldest first."""
        lines: list[str] = []
        for text in self.new_texts():
            lines = _most_telling([*lines, *_problems(text)])
        return "\n".join(lines)

    def new_texts(self) -> Iterator[bytes]:
        """The end of each file that has changed since this object was made, the newest file first."""
        files = log_files.newest(self._folder, _MOST_MARKS) if self._folder else []
        return map(self._read_new, list(filter(self._has_changed, files))[:_MOST_FILES_READ])

    def prune(self) -> None:
        """Safe while libtpu writes, and beside `news` in another thread."""
        if self._folder:
            with contextlib.suppress(OSError):
                size_limit.prune(self._folder)

    def _has_changed(self, file: LogFile) -> bool:
        if mark := self._marks.get(file.inode):
            return (file.size, file.modified_ns) != (mark.size, mark.modified_ns)
        return file.modified_ns > self._unmarked_until_ns

    def _read_new(self, file: LogFile) -> bytes:
        with contextlib.suppress(OSError), file.opened() as descriptor:
            mark = self._marks.get(file.inode)
            start = mark.size if mark and not _was_rewritten(descriptor, file.size, mark) else 0
            start = max(start, file.size - _READ_BYTES)
            return os.pread(descriptor, _READ_BYTES, start).replace(b"\0", b"")
        return b""


def _problems(text: bytes) -> Iterator[str]:
    for match in _PROBLEM.finditer(text):
        yield " ".join(match[0][:_LINE_BYTES].decode(errors="replace").split())


def _most_telling(lines: Iterable[str]) -> list[str]:
    """Picks the lines that fit the limit. A failure's cause is kept, even if a flood follows it."""
    # A line is written to the file of its own severity, and to each lower one.
    by_time = sorted(dict.fromkeys(lines), key=lambda line: line[1:].split(" ", 2)[:2])
    failure = words.find("\n".join(by_time))
    errors_last = sorted(by_time, key=lambda line: not line.startswith("W"))
    ranked = dict.fromkeys([*(failure.lines if failure else ()), *reversed(errors_last)])
    totals = accumulate(len(line) + 1 for line in ranked)
    kept = {line for line, total in zip(ranked, totals, strict=True) if total <= NEWS_LIMIT}
    return [line for line in by_time if line in kept]


def _mark(file: LogFile) -> _Mark:
    with contextlib.suppress(OSError), file.opened() as descriptor:
        return _Mark(file.size, file.modified_ns, _bytes_before(descriptor, file.size))
    return _Mark(file.size, file.modified_ns, None)


def _was_rewritten(descriptor: int, size: int, mark: _Mark) -> bool:
    """Whether a changed file was written anew, or is a new one that took a removed file's inode."""
    if size == mark.size:
        # Pruning also changes a file and not its size, but leaves a hole at the start.
        return os.pread(descriptor, 1, 0) != b"\0"
    return size < mark.size or mark.last_bytes not in (None, _bytes_before(descriptor, mark.size))


def _bytes_before(descriptor: int, end: int) -> bytes:
    count = min(end, _MARK_BYTES)
    return os.pread(descriptor, count, end - count)
