"""Names what a run's requirements and set-up depend on, so that an edit of other code repeats neither."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from tpusystem.model.orders import Program
from tpusystem_agent.storage.written import files_in

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_NAME_OTHER_FILES = ("", ".txt", ".in", ".sh", ".bash")
_LARGEST_LIST = 1 << 20
_WORD = re.compile(r"[\w./+@-]+")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)


def fingerprint(program: Program, files: Path, directory: Path) -> str:
    """Of their own words, and of the run's files that they name, directly or through one another."""
    digest = hashlib.sha256(json.dumps([program.requirements, program.setup, os.fspath(directory)]).encode())
    pending = list(_named_in(" ".join(program.setup), [directory], files))
    pending += [files / program.requirements] if program.requirements else []
    seen = set()
    while pending:
        if (path := pending.pop()) in seen or not path.is_file():
            continue
        seen.add(path)
        digest.update(os.fsencode(f"\0{path}\0"))
        with path.open("rb") as file:
            while chunk := file.read(1 << 16):
                digest.update(chunk)
        if path.suffix in _NAME_OTHER_FILES and path.stat().st_size < _LARGEST_LIST:
            pending += _named_in(path.read_text("utf-8-sig", "replace"), [path.parent, directory], files)
    return digest.hexdigest()[:16]


def _named_in(text: str, bases: list[Path], files: Path) -> Iterator[Path]:
    words = _WORD.findall(_COMMENT.sub("", text))
    for before, word in zip(["", *words], words, strict=False):
        for path in dict.fromkeys(Path(os.path.normpath(base / word)) for base in bases):
            if len(word) > 255 or not path.is_relative_to(files):
                continue
            projects = [path / name for name in _PROJECT_FILES if (path / name).is_file()]
            if projects and before not in ("-e", "--editable"):
                # It is installed as a copy.
                yield from sorted(inner for inner, _ in files_in(path))
            else:
                yield from projects or [path]
