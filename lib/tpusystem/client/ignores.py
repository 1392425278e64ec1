"""The rules by which files are left out of an upload: Git's, and then `.tpuignore` and `--exclude`."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from tpusystem.model.errors import InvalidSpec

OUR_FILE = ".tpuignore"


def inside(folder: Path, path: str) -> str:
    """As `relative_to`, for a path that is known to be in the folder."""
    return path[len(str(folder)) :].replace(os.sep, "/").lstrip("/") or "."


@dataclass(frozen=True)
class _Patterns:
    """The ignore files that bear on a folder, each with the folder that its patterns start from."""

    innermost_first: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def above(cls, root: Path, name: str, *at_the_top: str) -> "_Patterns":
        """What a Git checkout says about `root` from outside it."""
        folders = [root, *root.parents]
        top = next((folder for folder in folders if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        patterns = cls()
        for special in at_the_top:
            patterns = patterns.reading(top, special)
        for folder in reversed(folders[1 : folders.index(top) + 1]):
            patterns = patterns.reading(folder, name)
        # Whoever runs from within an ignored folder means its files all the same.
        return cls() if root != top and patterns.cover(str(root), is_folder=True) else patterns

    def reading(self, folder: Path, name: str) -> "_Patterns":
        if not (folder / name).is_file():
            return self
        lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        if any("\0" in line for line in lines) and name == OUR_FILE:
            raise InvalidSpec(f"{folder / name} is not UTF-8 text. Save it as that.")
        return self.adding(folder, lines, str(folder / name))

    def adding(self, folder: Path, lines: Iterable[str], source: str) -> "_Patterns":
        try:
            return _Patterns(((folder, GitIgnoreSpec.from_lines(lines)), *self.innermost_first))
        except ValueError as error:
            raise InvalidSpec(f"{source} cannot be used: {error}. Correct that line.") from None

    def cover(self, path: str, is_folder: bool) -> bool:
        for folder, patterns in self.innermost_first:
            relative = inside(folder, path) + ("/" if is_folder else "")
            if patterns and (verdict := patterns.check_file(relative).include) is not None:
                return verdict
        return False


@dataclass(frozen=True)
class Rules:
    """As they stand in one folder."""

    _excluded: _Patterns
    _reads_files: bool = False
    _ours: _Patterns = _Patterns()
    _gits: _Patterns = _Patterns()
    _tracked: frozenset[str] = frozenset()
    """With the folders that lead to them."""
    _only_tracked: bool = False

    @classmethod
    def for_included(cls, root: Path, exclude: Iterable[str]) -> "Rules":
        # In an ignore file, `./data` matches nothing.
        lines = [f"/{pattern[2:]}" if pattern.startswith("./") else pattern for pattern in exclude]
        return cls(_Patterns().adding(root, lines, "--exclude"))

    @classmethod
    def for_all_of(cls, root: Path, exclude: Iterable[str]) -> "Rules":
        ours, gits = _Patterns.above(root, OUR_FILE), _Patterns.above(root, ".gitignore", ".git/info/exclude")
        return cls(cls.for_included(root, exclude)._excluded, True, ours, gits, _tracked_by_git(root))

    def within(self, folder: Path, is_start: bool) -> "Rules":
        if not self._reads_files:
            return self
        return replace(
            self,
            _ours=self._ours.reading(folder, OUR_FILE),
            _gits=self._gits.reading(folder, ".gitignore"),
            _only_tracked=self._only_tracked
            or (not is_start and self._gits.cover(str(folder), is_folder=True)),
        )

    def leave_out(self, path: str, is_folder: bool) -> bool:
        if self._excluded.cover(path, is_folder) or self._ours.cover(path, is_folder):
            return True
        return path not in self._tracked and (self._only_tracked or self._gits.cover(path, is_folder))


def _tracked_by_git(root: Path) -> frozenset[str]:
    if not shutil.which("git"):
        return frozenset()
    # A checkout's own settings could otherwise name a program to run.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules"]
    listing = subprocess.run(command, cwd=root, stdin=subprocess.DEVNULL, capture_output=True).stdout
    paths: set[str] = set()
    for name in filter(None, os.fsdecode(listing).split("\0")):
        while name and name not in paths:
            paths.add(name)
            name = name.rpartition("/")[0]
    prefix = os.path.join(root, "")  # noqa: PTH118
    return frozenset(prefix + name.replace("/", os.sep) for name in paths)
