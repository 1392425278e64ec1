"""Chooses the files of a working directory that go to the workers."""

import heapq
import os
import stat
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from tpusystem.client.errors import ClusterWarning
from tpusystem.model.archive import MAX_BYTES, MAX_FILES, File
from tpusystem.model.errors import InvalidSpec, listed

_NEVER_SENT = {".git", "__pycache__"}
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_NAMED = 5


@dataclass(frozen=True)
class _Ignores:
    """The ignore files that bear on a folder, each with the folder that its patterns start from."""

    innermost_first: tuple[tuple[Path, GitIgnoreSpec], ...] = ()

    @classmethod
    def above(cls, root: Path) -> "_Ignores":
        """What a Git checkout says about `root` from outside it."""
        folders = [root, *root.parents]
        top = next((folder for folder in folders if (folder / ".git").exists()), None)
        if top is None:
            return cls()
        ignores = cls().reading(top, ".git/info/exclude")
        for folder in reversed(folders[1 : folders.index(top) + 1]):
            ignores = ignores.reading(folder)
        # Whoever runs from within an ignored folder means its files all the same.
        return cls() if root != top and ignores.cover(root, is_folder=True) else ignores

    def reading(self, folder: Path, name: str = ".gitignore") -> "_Ignores":
        if not (folder / name).is_file():
            return self
        lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        try:
            return _Ignores(((folder, GitIgnoreSpec.from_lines(lines)), *self.innermost_first))
        except ValueError as error:
            raise InvalidSpec(f"{folder / name} cannot be used: {error}. Correct that line.") from None

    def cover(self, path: Path, is_folder: bool) -> bool:
        for folder, patterns in self.innermost_first:
            relative = path.relative_to(folder).as_posix() + ("/" if is_folder else "")
            if (verdict := patterns.check_file(relative).include) is not None:
                return verdict
        return False


def collect(
    directory: str | os.PathLike[str], include: Iterable[str] = (), only_included: bool = False
) -> list[File]:
    """The files that Git would not ignore, and those that the paths or globs in `include` name.

    Raises `InvalidSpec`, before any file is read, when they are too many or too large.
    """
    root = Path(directory).resolve()
    sizes: dict[str, int] = {}
    strays: list[Path] = []
    try:
        for path in _paths(root, include, only_included, strays):
            sizes[path.relative_to(root).as_posix()] = path.stat().st_size
            if len(sizes) > MAX_FILES:
                break
        _check_limits(root, sizes)
        files = [_read(root, name) for name in sizes]
    except OSError as error:
        raise InvalidSpec(
            f"{error.filename} cannot be sent: {error.strerror}. Add it to .gitignore."
        ) from None
    left_out = [link.relative_to(root).as_posix() for link in strays]
    if left_out := [link for link in left_out if not any(f"{n}/".startswith(f"{link}/") for n in sizes)]:
        warnings.warn(
            f"Links that lead nowhere or out of {root} were not sent: {listed(left_out)}. "
            "Name one with --include to send what it leads to, or add it to .gitignore.",
            ClusterWarning,
            stacklevel=2,
        )
    return files


def _paths(root: Path, include: Iterable[str], only_included: bool, strays: list[Path]) -> Iterator[Path]:
    for pattern in [include] if isinstance(include, str) else include:
        for path in _matches(root, pattern):
            if path.is_dir():
                yield from _walk(path, None, (root, path.resolve()), strays)
            elif path.is_file():
                yield path
    if only_included:
        return
    if Path.home().resolve().is_relative_to(root):
        raise InvalidSpec(
            f"{root} holds your home folder's keys and settings, so it is not sent as a whole. "
            "Run from the project's folder, or use --no-files with --include."
        )
    yield from _walk(root, _Ignores.above(root), (root,), strays)


def _matches(root: Path, pattern: str) -> list[Path]:
    path = Path(os.path.normpath(root / pattern))
    if not path.is_relative_to(root):
        raise InvalidSpec(f"{pattern} cannot be included: it is outside {root}. Link to it from there.")
    try:
        found = [path] if path.exists() else sorted(root.glob(str(path.relative_to(root))))
    except ValueError as error:
        raise InvalidSpec(f"{pattern} cannot be included: {error}.") from None
    found = [one for one in found if not _within_excluded(root, one)]
    if not found:
        raise InvalidSpec(
            f"{pattern} cannot be included: nothing in {root} matches it outside .git and environments."
        )
    return found


def _within_excluded(root: Path, path: Path) -> bool:
    return any(
        _excluded(root / part) for part in [path.relative_to(root), *path.relative_to(root).parents][:-1]
    )


def _excluded(path: Path) -> bool:
    return path.name in _NEVER_SENT or any((path / sign).exists() for sign in _SIGNS_OF_AN_ENVIRONMENT)


def _walk(
    start: Path, ignores: _Ignores | None, bounds: tuple[Path, ...], strays: list[Path]
) -> Iterator[Path]:
    """An archive holds only plain files, so a link that stays within `bounds` stands for what it leads to."""
    pending: list[tuple[Path, _Ignores | None, tuple[Path, ...]]] = [(start, ignores, (start.resolve(),))]
    while pending:
        folder, ignores, trail = pending.pop()
        ignores = ignores and ignores.reading(folder)
        for entry in list(os.scandir(folder)):
            path, is_folder = Path(entry.path), Path(entry.path).is_dir()
            if entry.name in _NEVER_SENT or (ignores and ignores.cover(path, is_folder)):
                continue
            if is_folder and _excluded(path):
                continue
            if entry.is_symlink() and not (path.exists() and any(map(path.resolve().is_relative_to, bounds))):
                strays.append(path)
            elif is_folder and path.resolve() not in trail:
                pending.append((path, ignores, (*trail, path.resolve())))
            elif path.is_file():
                yield path


def _check_limits(root: Path, sizes: dict[str, int]) -> None:
    advice = "Add what the run does not need to .gitignore; data belongs on a volume or in a bucket."
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = heapq.nlargest(_NAMED, sizes, key=sizes.__getitem__)
        raise InvalidSpec(
            f"The files in {root} are {_size(total)}, over the limit of {MAX_BYTES >> 20} MiB. "
            f"The largest: {listed(f'{name} ({_size(sizes[name])})' for name in largest)}. {advice}"
        )
    if len(sizes) > MAX_FILES:
        counts = Counter(name.partition("/")[0] if "/" in name else "." for name in sizes)
        fullest = listed(f"{name}/ ({count:,} or more)" for name, count in counts.most_common(_NAMED))
        raise InvalidSpec(
            f"{root} has more than {MAX_FILES:,} files to send. Most are in {fullest}. {advice}"
        )


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB" if count >= 2**20 else f"{count:,} bytes"


def _read(root: Path, name: str) -> File:
    path = root / name
    return File(name, path.read_bytes(), executable=bool(path.stat().st_mode & stat.S_IXUSR))
