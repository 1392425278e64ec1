"""Copies what the pod's disk holds of a run to the system's runsFolder.

Logs do not go there directly: a volume may be slow, and a bucket shows a file only once it is closed.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem.remote.logs import segment_path, segments
from tpusystem_agent.storage.pruning import MOST_NAMED, Allowance, note_left_out

MOST_FILE_BYTES = 1 << 30


def copy_log(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    copied = {span.start: len(span) for span in segments(target)}
    for span in segments(source):
        if (size := copied.get(span.start, 0)) < len(span):
            with suppress(FileNotFoundError), segment_path(source, span.start).open("rb") as segment:
                segment.seek(size)
                with segment_path(target, span.start).open("ab") as copy:
                    shutil.copyfileobj(segment, copy)


def copy_files(source: RunFolder, target: RunFolder) -> None:
    left_out: list[Path] = []
    for path, fits in Allowance([source.kept], MOST_FILE_BYTES):
        relative = path.relative_to(source.path)
        copy = target.path / relative
        if fits:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copyfile(path, copy, follow_symlinks=False)
            with suppress(OSError):  # A bucket has no permissions.
                shutil.copystat(path, copy, follow_symlinks=False)
        elif len(left_out) < MOST_NAMED:
            left_out.append(relative)
    note_left_out(target, left_out)
