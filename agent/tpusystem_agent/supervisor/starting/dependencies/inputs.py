"""What the build of an environment could read, and the state that those things are in."""

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from tpusystem.model.large_files import listed_in
from tpusystem.model.orders import Program
from tpusystem.model.requirements import inline_metadata
from tpusystem_agent.supervisor.disk.written import files_in

ALL_FILES = "."
ARCHIVES = (".whl", ".tar.gz", ".zip")
"""uv may find a package in any such file, through `find-links`."""

# pip and uv read only these variables, as long as they just unpack wheels.
_STARTS_OF_TOOL_VARIABLES = ("PIP_", "UV_", "PYTHON", "XDG_", "SSL_", "GIT_", "LD_", "LC_", "LANG")
_ENDS_OF_TOOL_VARIABLES = ("_PROXY", "_CA_BUNDLE")
_TOOL_VARIABLES = ("HOME", "NETRC", "PATH")
_ROUNDS = 20_000
_MOST_OUTSIDE = 50_000

State = dict[str, str]
"""A digest for each thing, by the words that name it in a message."""


@dataclass(frozen=True)
class Inputs:
    paths: tuple[str, ...] = ()
    """Files, or whole folders, from the run's folder. That one is missing is a state too."""
    outside: tuple[str, ...] = ()
    """The same, elsewhere on the pod."""
    variables: tuple[str, ...] = ()
    """Those that the requirements name."""
    reads_every_variable: bool = False
    remote: str | None = None
    """A digest of what the requirements' branches, tags and addresses stood for."""
    patterns: tuple[str, ...] = ()
    """A file whose name matches one of these counts by being there."""
    editable: tuple[str, ...] = ()
    """The folders of pip's editable projects, of which only what their builds open counts."""
    has_built_anothers: bool = False
    """A package from outside the run's files was built from source."""
    script: str | None = None
    """Of this file, only the inline metadata counts."""

    def matching(self, names: Iterable[str]) -> list[str]:
        pattern = re.compile("|".join(map(fnmatch.translate, self.patterns)))
        return [name for name in names if self.patterns and pattern.match(name.rpartition("/")[2])]

    def state_of_the_outline(self, files: Path, names: Iterable[str]) -> State:
        """`names` are all of the run's files. A file's digest, where it has one, replaces this."""
        state = dict.fromkeys(self.matching(names), "there")
        if self.script:
            metadata = inline_metadata((files / self.script).read_bytes())
            state[f"the dependencies of {self.script}"] = _digest(os.fsdecode(metadata or b""))
        return state

    def with_paths(self, paths: Iterable[Path], files: Path) -> "Inputs":
        inside, outside = set(self.paths), set(self.outside)
        for path in paths:
            if path.is_relative_to(files):
                inside.add(str(path.relative_to(files)))
            else:
                outside.add(str(path))
        outermost = (path for path in inside if inside.isdisjoint(map(str, PurePosixPath(path).parents)))
        return replace(self, paths=tuple(sorted(outermost)), outside=tuple(sorted(outside)))

    def is_read_by_the_installer(self, variable: str) -> bool:
        return (
            variable in (*self.variables, *_TOOL_VARIABLES)
            or variable.startswith(_STARTS_OF_TOOL_VARIABLES)
            or variable.upper().endswith(_ENDS_OF_TOOL_VARIABLES)
        )

    def affects_other_packages(self, name: str) -> bool:
        """Whether a change to this part of the state could change a package that is not the run's own."""
        variable = re.fullmatch("the (?:variable|secret) (.*)", name, re.DOTALL)
        if variable:
            return self.has_built_anothers or Inputs().is_read_by_the_installer(variable[1])
        return name.startswith("/") or name.endswith(ARCHIVES)

    def among(self, files: State) -> State:
        """Picks the inputs out of the state of all the run's files."""
        paths = set(self.paths)
        return {
            name: digest
            for name, digest in files.items()
            if name in paths or not paths.isdisjoint(map(str, PurePosixPath(name).parents))
        }

    def state_of_the_rest(self, variables: Mapping[str, str], secrets: State) -> State:
        named = {f"the variable {name}": (name, _digest(value)) for name, value in variables.items()}
        named |= {f"the secret {name}": (name, digest) for name, digest in secrets.items()}
        state = {
            words: digest
            for words, (name, digest) in named.items()
            if self.reads_every_variable or self.is_read_by_the_installer(name)
        }
        return state | _state_by_times(self.outside)


def paths_for_setup(program: Program, files: Path, directory: Path) -> list[Path]:
    """Raises `LookupError`: a mistyped pattern would hide every later edit."""
    if not program.setup_inputs:
        return [files] if program.setup else []
    found = []
    for pattern in program.setup_inputs:
        path = Path(os.path.normpath(files / pattern))
        if not path.is_relative_to(files):
            raise LookupError(f"its setupInputs name {pattern}, which is outside its files")
        matches = [path] if path.exists() else list(files.glob(str(path.relative_to(files))))
        if not matches:
            raise LookupError(f"its setupInputs name {pattern}, which matches none of its files")
        found += matches
    # The command's own script is easily forgotten.
    words = (word.strip("'\";&|()<") for part in program.setup for word in part.split())
    named = (Path(os.path.normpath(directory / word)) for word in words)
    return found + [path for path in named if path.is_relative_to(files) and os.path.isfile(path)]  # noqa: PTH113


def state_of_files(files: Path, paths: Iterable[str]) -> State:
    state, large = {}, {files / one.path: one for one in listed_in(files)}
    for path, status in (found for top in paths for found in _files_at(files / top)):
        if path in large:
            state[large[path].path] = large[path].digest
            continue
        digest = hashlib.sha256(b"x" if status.st_mode & stat.S_IXUSR else b"-")
        with path.open("rb") as file:
            while chunk := file.read(1 << 18):
                digest.update(chunk)
        state[str(path.relative_to(files))] = digest.hexdigest()[:32]
    return state


def names_of_files(files: Path) -> Iterator[str]:
    start = len(str(files)) + 1
    return (str(path)[start:] for path, _ in files_in(files))


def state_of_secrets(secrets: Mapping[str, str], salt: str) -> State:
    """It is stored where later runs can read it, so it must be slow to guess from."""
    return {
        name: hashlib.pbkdf2_hmac("sha256", os.fsencode(value), salt.encode(), _ROUNDS).hex()
        for name, value in secrets.items()
    }


def differences(before: State, now: State) -> list[str]:
    return sorted(name for name in before.keys() | now.keys() if before.get(name) != now.get(name))


def _state_by_times(paths: Iterable[str]) -> State:
    """Compares sizes and times, and not contents, because a volume's files can be of any size and number."""
    state: State = {}
    for top in paths:
        for count, (path, status) in enumerate(_files_at(Path(top))):
            if count == _MOST_OUTSIDE:
                state[f"{top} (it has too many files to compare)"] = os.urandom(8).hex()
                break
            with suppress(OSError):
                status = path.stat()
            state[str(path)] = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return state


def _files_at(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    if os.path.isfile(top):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        yield top, top.stat()
    elif os.path.isdir(top):  # noqa: PTH112
        yield from files_in(top)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
