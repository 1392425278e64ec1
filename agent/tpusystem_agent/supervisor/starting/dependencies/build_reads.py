"""Has `build_hook` watch the builds of an install, and reads what it has noted."""

import os
import pkgutil
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.requirements import PYPROJECT
from tpusystem_agent.supervisor.starting.dependencies.build_hook import (
    BUILT,
    BUILT_ANOTHERS,
    LISTED,
    VARIABLE,
)

PROJECT_SETTINGS = (PYPROJECT, "setup.py", "setup.cfg")
_READ_BY_ANY_BACKEND = ("", ".py", ".toml", ".cfg", ".md", ".rst", ".txt")


@dataclass(frozen=True)
class BuildReads:
    has_built: bool
    has_built_anothers: bool
    opened: set[Path]
    listed: set[Path]
    variables: set[str]
    """It has `*` if any may have been read."""

    @property
    def patterns(self) -> set[str]:
        """New files that would change an editable install: a package, or one of a kind that it opens."""
        kinds = {f"*{path.suffix}" for path in self.opened if path.suffix not in _READ_BY_ANY_BACKEND}
        return {"__init__.py", *PROJECT_SETTINGS, *kinds} if self.has_built else set()


def hook_source(files: Path, log: Path) -> bytes:
    """A module that begins to watch as it is imported."""
    log.write_bytes(b"")
    source = pkgutil.get_data(__name__.rpartition(".")[0], "build_hook.py") or b""
    return source + f"\ninstall({str(files.resolve())!a}, {str(log)!a})\n".encode()


def take(files: Path, log: Path) -> BuildReads:
    entries = set(os.fsdecode(log.read_bytes()).split("\0")[:-1])
    log.unlink()
    paths = {entry for entry in entries if not entry.startswith("//")}
    return BuildReads(
        BUILT in entries,
        BUILT_ANOTHERS in entries,
        {_source_of(as_we_name_it(files, path)) for path in paths if not path.endswith(LISTED)},
        {as_we_name_it(files, path) for path in paths if path.endswith(LISTED)},
        {entry.removeprefix(VARIABLE) for entry in entries if entry.startswith(VARIABLE)},
    )


def as_we_name_it(files: Path, path: str | Path) -> Path:
    """A child knows its folder by the real path, and /var/run is a link in most images."""
    real = files.resolve()
    return files / Path(path).relative_to(real) if Path(path).is_relative_to(real) else Path(path)


def _source_of(path: Path) -> Path:
    """With bytecode at hand, Python does not open a module's source."""
    is_bytecode = path.parent.name == "__pycache__"
    return path.parent.with_name(f"{path.name.partition('.')[0]}.py") if is_bytecode else path
