"""Asks Git which files it ignores. Outside a checkout, it is given an empty repository for that."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tpusystem.model.errors import InvalidSpec

# A checkout's own settings could otherwise name a program to run.
_GIT = ("git", "-c", "core.fsmonitor=false")
_NO_CHECKOUT = (b"not a git repository", b"invalid gitfile format")
# A Git hook sets the first three, for a checkout that need not be this one.
_NOT_PASSED_ON = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "_PATHSPECS")


@dataclass(frozen=True)
class _Repository:
    top: str
    options: tuple[str, ...] = ()
    tracked: frozenset[str] = frozenset()
    """The tracked files, and the folders that contain them."""

    def ignored(self, paths: list[str]) -> dict[str, str]:
        # The `./` keeps Git from reading a name that starts with a colon as pathspec magic.
        start = len(self.top.rstrip(os.sep))
        asked = {os.fsencode(f".{path[start:]}".replace(os.sep, "/")): path for path in paths}
        command = [
            *self.options,
            "check-ignore",
            "--no-index",
            "--stdin",
            "-z",
            "--verbose",
            "--non-matching",
        ]
        fields = _git(self.top, command, b"\0".join(asked) + b"\0").split(b"\0")
        answers = zip(asked.values(), fields[0::4], fields[2::4], strict=False)
        return {path: os.fsdecode(source) for path, source, rule in answers if rule and rule[:1] != b"!"}


class GitIgnores:
    def __init__(self, root: Path, scratch: Path) -> None:
        """`root` has no links in its path. Raises `InvalidSpec` if Git cannot read its checkout."""
        outermost = _checkout_of(str(root))
        if outermost is None:
            _git(str(scratch), ["init", "--quiet", "--bare", "--template=", "."])
            no_excludes = f"core.excludesFile={scratch / 'absent'}"
            options = (f"--git-dir={scratch}", "--work-tree=.", "-c", no_excludes)
            outermost = _Repository(str(root), options)
        self._by_folder = dict.fromkeys(map(str, (root, root.parent)), outermost)

    def ignored(self, paths: Iterable[str]) -> dict[str, str]:
        """Returns the paths that Git ignores, each with its ignore file. The paths must have no links."""
        untracked: dict[_Repository, list[str]] = defaultdict(list)
        for path in paths:
            repository = self._repository_of(os.path.dirname(path))  # noqa: PTH120 - a Path is slow to make
            if path not in repository.tracked and path != repository.top:
                untracked[repository].append(path)
        return {
            path: source for one, asked in untracked.items() for path, source in one.ignored(asked).items()
        }

    def _repository_of(self, folder: str) -> _Repository:
        """A submodule, or any checkout within another, has rules of its own."""
        if folder not in self._by_folder:
            own = _checkout_of(folder) if Path(folder, ".git").exists() else None
            self._by_folder[folder] = own or self._repository_of(str(Path(folder).parent))
        return self._by_folder[folder]


class _NoCheckout(Exception):
    pass


def _checkout_of(folder: str) -> _Repository | None:
    try:
        way_up = os.fsdecode(_git(folder, ["rev-parse", "--show-cdup"])).strip()
    except _NoCheckout:
        return None
    top = os.path.normpath(Path(folder, way_up))
    tracked: set[str] = set()
    for name in filter(None, os.fsdecode(_git(folder, ["ls-files", "-z"])).split("\0")):
        while name and name not in tracked:
            tracked.add(name)
            name = name.rpartition("/")[0]
    prefix = os.path.join(folder, "")  # noqa: PTH118
    paths = {prefix + name.replace("/", os.sep) for name in tracked}
    return _Repository(top, (), frozenset(paths | {folder} if paths else ()))


def _git(folder: str, arguments: list[str], given: bytes = b"") -> bytes:
    variables = {name: value for name, value in os.environ.items() if not name.endswith(_NOT_PASSED_ON)}
    done = subprocess.run(
        [*_GIT, *arguments], cwd=folder, env=variables | {"LC_ALL": "C"}, input=given, capture_output=True
    )
    # check-ignore exits with 1 when no path is ignored.
    if done.returncode in (0, 1):
        return done.stdout
    if "rev-parse" in arguments and any(words in done.stderr.lower() for words in _NO_CHECKOUT):
        raise _NoCheckout
    words = " ".join(done.stderr.decode(errors="replace").split())
    raise InvalidSpec(f"Git cannot say which files in {folder} are to be left out: {words}")
