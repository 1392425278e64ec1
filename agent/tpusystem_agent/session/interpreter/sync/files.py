"""Writes the files that the client has edited."""

import contextlib
import importlib
import importlib.util
import linecache
import pickle
import sys
from pathlib import Path

from tpusystem.model import archive
from tpusystem.model.commands import relative_path
from tpusystem_agent.launchers.as_python import shadowing


def write(folder: Path, payload: bytes, removed: list[str]) -> set[Path]:
    """Returns the files that were written or removed, and the folders that went with those."""
    written, chunks = pickle.loads(payload)
    changed = {folder / relative_path(name) for name in [*removed, *written]}
    for path in changed:
        _remove(path)
    for name in removed:
        changed |= _remove_empty_parents(folder / relative_path(name), folder)
    archive.unpack(chunks, folder)
    if (source := folder / "src").is_dir() and str(source) not in sys.path:
        sys.path.insert(0, str(source))
    importlib.invalidate_caches()
    linecache.checkcache()
    shadowing.warn_of_ignored([str(folder), str(source)])
    return changed


def _remove(path: Path) -> None:
    with contextlib.suppress(IsADirectoryError, NotADirectoryError):
        path.unlink(missing_ok=True)
        # Bytecode is taken as current when the size and the second of the change are the same.
        if path.suffix == ".py":
            Path(importlib.util.cache_from_source(str(path))).unlink(missing_ok=True)


def _remove_empty_parents(path: Path, folder: Path) -> set[Path]:
    """Python would import an empty folder as a package."""
    gone = set()
    with contextlib.suppress(OSError):
        while (path := path.parent) != folder and path != Path.cwd():
            with contextlib.suppress(FileNotFoundError):
                (path / "__pycache__").rmdir()
            path.rmdir()
            gone.add(path)
    return gone
