"""Reads an attempt's stored log from any offset, and marks what is no longer there."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tpusystem.model import marks

_SUFFIX = ".log"
# This is more than the longest line that an agent writes.
_READ_BYTES = 1 << 20


def segment_path(folder: Path, offset: int) -> Path:
    return folder / f"{offset:015}{_SUFFIX}"


def segments(folder: Path) -> list[range]:
    """Returns the range of offsets that each segment holds, in order."""
    try:
        with os.scandir(folder) as entries:
            sizes = {entry.name.removesuffix(_SUFFIX): entry.stat().st_size for entry in entries}
    except FileNotFoundError:
        # The folder is not there yet, or a segment was removed just now.
        return segments(folder) if folder.is_dir() else []
    except NotADirectoryError:
        return []
    return [range(int(name), int(name) + size) for name, size in sorted(sizes.items()) if name.isdecimal()]


class StoredLog:
    def __init__(self, folders: Sequence[Path], run: str, attempt: int, offset: int = 0) -> None:
        """Each of `folders` may have some of the segments. The first is the one that is being written."""
        self._folders = folders
        self._run = run
        self._attempt = attempt
        self.offset = offset

    def exists(self) -> bool:
        return any(map(segments, self._folders))

    def read(self, size: int = _READ_BYTES) -> Iterator[bytes]:
        """Yields whole lines, up to the present end."""
        while lines := self._next(size):
            yield lines

    def start_of_the_last(self, count: int) -> int:
        """The offset of a line after which more than `count` whole lines of output follow, or else 0."""
        end = max((span.stop for folder in self._folders for span in segments(folder)), default=0)
        size = _READ_BYTES
        while size < end:
            rest = StoredLog(self._folders, self._run, self._attempt, end - size)
            cut_short, kinds = b"", Counter[marks.LineKind]()
            for data in rest.read():
                cut_short = cut_short or data[: data.index(b"\n") + 1]
                kinds.update(
                    one.kind
                    for line in data.split(b"\n")
                    if (one := marks.parse(line.decode(errors="replace")))
                )
            # The first line may be a part of one, and so may the first of each stream.
            whole = kinds[marks.LineKind.OUT] + kinds[marks.LineKind.ERR] - kinds[marks.LineKind.CUT] - 3
            if whole > count and not kinds[marks.LineKind.SKIP]:
                return end - size + len(cut_short)
            size *= 4
        return 0

    def skip_to(self, offset: int) -> bytes:
        skipped, self.offset = offset - self.offset, offset
        return marks.skip(self._run, self._attempt, skipped).encode() + b"\n"

    def _next(self, size: int) -> bytes:
        later: list[int] = []
        for folder in self._folders:
            spans = segments(folder)
            for span in spans:
                if self.offset in span and (lines := self._lines(folder, span, size)):
                    self.offset += len(lines)
                    return lines
            later += (span.start for span in spans if span.start > self.offset)
            # A follower that has caught up does not ask a volume, which may be slow.
            if spans and spans[-1].stop == self.offset and folder == self._folders[0]:
                break
        return self.skip_to(min(later)) if later else b""

    def _lines(self, folder: Path, span: range, size: int) -> bytes:
        try:
            with segment_path(folder, span.start).open("rb") as file:
                file.seek(self.offset - span.start)
                data = file.read(size)
        except FileNotFoundError:
            return b""
        return data[: data.rfind(b"\n") + 1]
