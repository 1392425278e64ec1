"""Chooses the files of a working directory that go to the workers."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpusystem.client.errors import ClusterWarning
from tpusystem.client.ignores import Rules, inside
from tpusystem.client.packing import Tree, cannot_send
from tpusystem.client.upload_limits import MOST_COUNTED, check_limits
from tpusystem.model.archive import File
from tpusystem.model.errors import InvalidSpec, listed

_NEVER_SENT = {".git", "__pycache__"}
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_DOTENV = re.compile(r".*\.env|\.env\.(?!example$|sample$|template$|dist$).*")


def collect(
    directory: str | os.PathLike[str],
    include: Iterable[str] = (),
    only_included: bool = False,
    exclude: Iterable[str] = (),
) -> list[File]:
    """What `scan` finds, read at once."""
    return list(scan(directory, include, only_included, exclude))


def scan(
    directory: str | os.PathLike[str],
    include: Iterable[str] = (),
    only_included: bool = False,
    exclude: Iterable[str] = (),
) -> Tree:
    """The files that Git tracks or would not ignore, less `.tpuignore`'s, plus `include`, less `exclude`.

    Raises `InvalidSpec` when they are too many or too large.
    """
    root = Path(directory).resolve()
    statuses: dict[str, os.stat_result] = {}
    strays: list[Path] = []
    try:
        patterns = [exclude] if isinstance(exclude, str) else list(exclude)
        for path in _paths(root, include, patterns, only_included, strays):
            statuses[inside(root, path)] = os.stat(path)  # noqa: PTH116 - see _walk
            if len(statuses) > MOST_COUNTED:
                break
    except OSError as error:
        raise cannot_send(error) from None
    sizes = {name: status.st_size for name, status in statuses.items()}
    check_limits(root, sizes)
    left_out = [link.relative_to(root).as_posix() for link in strays]
    if left_out := [link for link in left_out if not any(f"{n}/".startswith(f"{link}/") for n in sizes)]:
        warnings.warn(
            f"Links that lead nowhere or out of {root} were not sent: {listed(left_out)}. "
            "Name one with --include to send what it leads to, or leave it out with --exclude.",
            ClusterWarning,
            stacklevel=2,
        )
    if secret := [name for name in sizes if _DOTENV.fullmatch(name.rpartition("/")[2])]:
        warnings.warn(
            f"Sending {listed(secret)}, which whoever can read the namespace's ConfigMaps can then read. "
            "Leave such files out with --exclude, and pass tokens with --secret.",
            ClusterWarning,
            stacklevel=2,
        )
    return Tree(root, statuses)


def _paths(
    root: Path, include: Iterable[str], exclude: list[str], only_included: bool, strays: list[Path]
) -> Iterator[str]:
    rules = Rules.for_included(root, exclude)
    for pattern in [include] if isinstance(include, str) else include:
        for path in _matches(root, pattern):
            if rules.leave_out(str(path), path.is_dir()):
                continue
            if path.is_dir():
                yield from _walk(path, rules, (root, path.resolve()), strays)
            elif path.is_file():
                yield str(path)
    if only_included:
        return
    if Path.home().resolve().is_relative_to(root):
        raise InvalidSpec(
            f"{root} holds your home folder's keys and settings, so it is not sent as a whole. "
            "Run from the project's folder, or use --no-files with --include."
        )
    yield from _walk(root, Rules.for_all_of(root, exclude), (root,), strays)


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


def _walk(start: Path, rules: Rules, bounds: tuple[Path, ...], strays: list[Path]) -> Iterator[str]:
    """An archive holds only plain files, so a link that stays within `bounds` stands for what it leads to.

    A plain file gets no `Path`: on a large tree, making them would take most of a run's start.
    """
    pending: list[tuple[Path, Rules, tuple[Path, ...]]] = [(start, rules, (start.resolve(),))]
    while pending:
        folder, rules, trail = pending.pop()
        rules = rules.within(folder, is_start=folder == start)
        for entry in list(os.scandir(folder)):
            is_plain = entry.is_file(follow_symlinks=False)
            is_folder = not is_plain and Path(entry.path).is_dir()
            if entry.name in _NEVER_SENT or rules.leave_out(entry.path, is_folder):
                continue
            if is_plain:
                yield entry.path
                continue
            path = Path(entry.path)
            if is_folder and _excluded(path):
                continue
            if entry.is_symlink() and not (path.exists() and any(map(path.resolve().is_relative_to, bounds))):
                strays.append(path)
            elif is_folder:
                real = path.resolve() if entry.is_symlink() else trail[-1] / entry.name
                pending += [] if real in trail else [(path, rules, (*trail, real))]
            elif path.is_file():
                yield entry.path
