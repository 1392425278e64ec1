"""Walks a working directory, and sorts its files into those that are sent and those that are left out."""

import codecs
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from tpusystem import platforms
from tpusystem.client.upload.credential_files import (
    holds_a_key,
    is_among_credentials,
    is_named_like_credentials,
)
from tpusystem.client.upload.git_ignores import GitIgnores
from tpusystem.client.upload.ignores import GITS_FILE, OUR_FILE, Patterns, inside, not_utf8
from tpusystem.client.upload.limits import MOST_COUNTED
from tpusystem.model.errors import InvalidSpec

_NEVER_SENT = {".git", "__pycache__"}
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_BATCH = 20_000
_JUNCTION = 0xA0000003
_NOT_WORTH_NAMING = re.compile(
    r"(^|/)(\.DS_Store|Thumbs\.db|\.idea|\.vscode|\.\w+_cache)$|(~|\.sw[a-p]|\.pyc)$"
)


@dataclass
class LeftOut:
    """Files that were left out although the project's ignore files do not name them."""

    credentials: set[str] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    all_but_the_included: bool = False


@dataclass(frozen=True)
class _WalkFolder:
    path: Path
    trail: tuple[str, ...]
    """The real paths of the folder and of those above it, by which a loop of links is noticed."""
    bounds: tuple[Path, ...]
    """A link that points inside these folders is sent as its target, because an archive has no links."""
    ignore_files: dict[str, Patterns] = field(default_factory=dict)
    """The patterns in force, by the name of their ignore files."""


class _WalkEntry(NamedTuple):
    name: str
    """The path relative to the root."""
    path: str
    real: str
    """The path with all links resolved, except in its last part."""
    is_folder: bool
    is_link: bool
    parent: _WalkFolder


class TreeWalk:
    """Files are handled as strings, because making a `Path` for each would dominate a run's start."""

    def __init__(self, root: Path, excluded: Patterns) -> None:
        self.found: dict[str, os.stat_result] = {}
        self.left_out = LeftOut()
        self._root = root
        self._excluded = excluded
        self._has_included_all = False

    def include(self, pattern: str) -> None:
        for path in _matches(self._root, pattern):
            name = inside(self._root, str(path))
            # Credentials are sent only when named exactly, and not when a glob or a folder covers them.
            is_named = path == Path(os.path.normpath(self._root / pattern))
            self._has_included_all |= path == self._root
            by_name = is_among_credentials(name)
            if self._excluded.cover(str(path), path.is_dir()):
                continue
            if by_name and not is_named:
                self.left_out.credentials.add(name)
            elif path.is_dir():
                real = path.resolve()
                self._descend(
                    _WalkFolder(path, (str(real),), (self._root, real)), None, with_credentials=by_name
                )
            elif path.is_file():
                self._take(name, str(path), with_credentials=is_named)

    def take_all(self) -> None:
        root = self._root
        if Path.home().resolve().is_relative_to(root):
            raise InvalidSpec(
                f"{root} holds your home folder's keys and settings, so it is not sent as a whole. "
                "Run from the project's folder, or use --no-files with --include."
            )
        ignore_files = {OUR_FILE: Patterns.above(root, OUR_FILE).sparing(root)}
        # TMPDIR may be inside the folder, and a `.git` is never sent.
        with tempfile.TemporaryDirectory() as temporary:
            (scratch := Path(temporary, ".git")).mkdir()
            git = GitIgnores(root, scratch) if shutil.which("git") else None
            if git:
                is_ignored = bool(git.ignored([str(root)]))
            else:
                ignore_files[GITS_FILE] = above = Patterns.above(root, GITS_FILE)
                is_ignored = not (root / ".git").exists() and above.cover(str(root), is_folder=True)
            if not is_ignored:
                self._descend(
                    _WalkFolder(root, (str(root),), (root,), ignore_files), git, with_credentials=False
                )
            elif self.found:
                self.left_out.all_but_the_included = not self._has_included_all
            else:
                raise InvalidSpec(
                    f"Git ignores {root} and all that is in it, so nothing would be sent. Name what the run "
                    "needs with --include, send it all with `--include .`, or send nothing with --no-files."
                )

    def _descend(self, top: _WalkFolder, git: GitIgnores | None, with_credentials: bool) -> None:
        """Walks one level at a time, so Git is asked only a few times and never about ignored folders."""
        level = [top]
        while level:
            entries = chain.from_iterable(map(self._entries, level))
            wanted = self._without_ignored(entries, git) if git else entries
            level = []
            for entry in wanted:
                if len(self.found) > MOST_COUNTED:
                    return
                if not with_credentials and self._is_named_like_credentials(entry):
                    self.left_out.credentials.add(entry.name)
                elif not (real := self._target_of(entry, git) if entry.is_link else entry.real):
                    self.left_out.links.add(entry.name)
                elif not entry.is_folder:
                    self._take(entry.name, entry.path, with_credentials)
                elif real not in entry.parent.trail:
                    level.append(
                        replace(entry.parent, path=Path(entry.path), trail=(*entry.parent.trail, real))
                    )

    def _entries(self, folder: _WalkFolder) -> Iterator[_WalkEntry]:
        read = {name: patterns.reading(folder.path, name) for name, patterns in folder.ignore_files.items()}
        folder = replace(folder, ignore_files=read)
        rules = [one for one in (self._excluded, *read.values()) if one.innermost_first]
        prefix = "" if folder.path == self._root else f"{inside(self._root, str(folder.path))}/"
        for entry in list(os.scandir(folder.path)):
            is_plain = entry.is_file(follow_symlinks=False)
            is_folder = not is_plain and Path(entry.path).is_dir()
            if entry.name in _NEVER_SENT or (
                rules and any(one.cover(entry.path, is_folder) for one in rules)
            ):
                continue
            if is_plain and entry.name == GITS_FILE and read:
                _check_that_git_reads(Path(entry.path))
            if is_plain or not (is_folder and _excluded(Path(entry.path))):
                real = f"{folder.trail[-1]}{os.sep}{entry.name}"
                yield _WalkEntry(prefix + entry.name, entry.path, real, is_folder, _is_link(entry), folder)

    def _without_ignored(self, entries: Iterator[_WalkEntry], git: GitIgnores) -> Iterator[_WalkEntry]:
        """Works in batches, so a folder of millions of files is refused before all of it is listed."""
        while batch := list(islice(entries, _BATCH)):
            ignored = git.ignored(entry.real for entry in batch)
            for entry in batch:
                if (source := ignored.get(entry.real)) is None:
                    yield entry
                elif _is_personal(Path(source)) and not _NOT_WORTH_NAMING.search(entry.name):
                    self.left_out.ignored.add(entry.name)

    def _is_named_like_credentials(self, entry: _WalkEntry) -> bool:
        if is_named_like_credentials(entry.name):
            return True
        return entry.is_link and is_among_credentials(
            _relative_if_possible(os.path.realpath(entry.path), self._root)
        )

    def _target_of(self, link: _WalkEntry, git: GitIgnores | None) -> str | None:
        """Returns None if the link must not be followed."""
        if not os.path.exists(link.path):  # noqa: PTH110 - Path.exists raises for some broken links
            return None
        target = Path(link.path).resolve()
        if not any(map(target.is_relative_to, link.parent.bounds)) or (git and git.ignored([str(target)])):
            return None
        return str(target)

    def _take(self, name: str, path: str, with_credentials: bool) -> None:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return
        if with_credentials or not holds_a_key(name, path, status.st_size):
            self.found[name] = status
        else:
            self.left_out.credentials.add(name)


def _is_link(entry: os.DirEntry[str]) -> bool:
    """A junction of Windows leads to another folder just as a link does, but does not count as one."""
    tag = getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0) if platforms.WINDOWS else 0
    return tag == _JUNCTION or entry.is_symlink()


def _is_personal(ignore_file: Path) -> bool:
    """Whether it is the user's own ignore file. Git gives a project's files as relative paths."""
    return ignore_file.is_absolute() or ignore_file.name != GITS_FILE


def _relative_if_possible(path: str, root: Path) -> str:
    try:
        return os.path.relpath(path, root)
    except ValueError:  # It is on another drive of Windows.
        return path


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


def _check_that_git_reads(path: Path) -> None:
    """Raises for an encoding in which Git silently finds no pattern. PowerShell writes UTF-16."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise not_utf8(path)
    if b"\r" in content.strip() and b"\n" not in content:
        raise InvalidSpec(f"The lines of {path} end in CR, so it would leave nothing out. Save it with LF.")
