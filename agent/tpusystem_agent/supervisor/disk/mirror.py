"""Copies what the pod's disk holds of a run to the system's runsFolder.

Logs do not go there directly: a volume may be slow, and a bucket shows a file only once it is closed.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from tpusystem.model.run_folders import RunFolder
from tpusystem.remote import receipts
from tpusystem.remote.logs import segment_path, segments
from tpusystem.remote.run_files import RunFiles, real
from tpusystem_agent.supervisor.disk.pruning import MOST_NAMED, FilesThatFit, note_left_out

MOST_FILE_BYTES = 1 << 30
_PARTIAL = ".tpusystem-partial"


def copy_log(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    copied = {span.start: len(span) for span in segments(target)}
    for span in segments(source):
        if (size := copied.get(span.start, 0)) < len(span):
            with suppress(FileNotFoundError), segment_path(source, span.start).open("rb") as segment:
                segment.seek(size)
                with segment_path(target, span.start).open("ab") as copy:
                    shutil.copyfileobj(segment, copy)


def copy_files(work: Path, source: RunFolder, target: RunFolder) -> None:
    """Copies first what is to be downloaded, whatever its size, and then the scratch files that fit."""
    own, left_out = real(source.own), list[Path]()
    downloads = [one for _, one in RunFiles(work, [source]).downloads() if one.path.is_relative_to(own)]
    for download in downloads:
        files = list(download.files())
        for path, _ in files:
            _copy(path, target.own / path.relative_to(own))
        # These files are safe now, so they count as fetched.
        receipts.note(source, files)
    for path, fits in FilesThatFit([source.kept], MOST_FILE_BYTES, [download.path for download in downloads]):
        relative = path.relative_to(source.path)
        if fits:
            _copy(path, target.path / relative)
        elif len(left_out) < MOST_NAMED:
            left_out.append(relative)
    note_left_out(target, left_out)


def _copy(path: Path, copy: Path) -> None:
    """A pod that goes in the middle leaves no part of a file under that file's name."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    partial = copy.with_name(_PARTIAL)
    partial.unlink(missing_ok=True)
    shutil.copyfile(path, partial, follow_symlinks=False)
    with suppress(OSError):  # A bucket has no permissions.
        shutil.copystat(path, partial, follow_symlinks=False)
    partial.replace(copy)
