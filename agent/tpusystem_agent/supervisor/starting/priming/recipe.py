"""What an interpreter is primed with. None of it comes from a run's variables or secrets."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tpusystem.model import environment
from tpusystem.model.commands import python_command
from tpusystem.model.errors import listed
from tpusystem.model.orders import Launch, Program
from tpusystem_agent.ipc.environment import changes_between
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.starting.variables import for_epoch, for_the_cache

READ_AS_PYTHON_STARTS = ("PYTHON", "LD_", "LANG", "LC_", "MALLOC_", "GLIBC_")
_ALSO_READ_AS_IT_STARTS = ("HOME", "TZ")
_OF_ONE_EPOCH = (environment.COORDINATOR_ADDRESS, environment.COORDINATOR_BIND_ADDRESS)


@dataclass(frozen=True)
class Recipe:
    python: str
    variables: dict[str, str]
    directory: str
    """Where the program is expected to start."""
    steps: tuple[Step, ...] = ()

    @classmethod
    def for_preload(cls, launch: Launch, paths: Paths) -> "Recipe":
        """Before any Primed run, there is only the system's `preload` to go by."""
        steps = tuple(map(Step, launch.preload))
        return cls(sys.executable, _of_the_system(launch, paths), str(paths.files.resolve()), steps)

    @classmethod
    def for_runs_like(
        cls,
        program: Program,
        variables: dict[str, str],
        directory: Path,
        launch: Launch,
        paths: Paths,
    ) -> "Recipe":
        """Of the run's `variables`, it keeps those that select its requirements' environment."""
        own = {*program.env, *program.secret_names, *_OF_ONE_EPOCH}
        kept = _of_the_system(launch, paths) | {
            name: value
            for name, value in variables.items()
            if name not in own and not name.startswith("TPUSYSTEM_")
        }
        if "PYTHONPATH" not in program.secret_names:
            path = variables["PYTHONPATH"].removesuffix(program.env.get("PYTHONPATH", ""))
            kept["PYTHONPATH"] = _outside(path, paths.files)
        return cls(_interpreter(program, variables, directory), kept, str(directory.resolve()))

    def can_grow_into(self, other: "Recipe") -> bool:
        return self == replace(other, steps=other.steps[: len(self.steps)])

    def why_unfit_for(self, wanted: "Recipe", variables: dict[str, str]) -> str | None:
        """Why this recipe cannot serve a run that has these `variables` and would need `wanted`."""
        if self._packages() != wanted._packages():
            return "the run has another Python, or other packages"
        if self.directory != wanted.directory:
            return "the run has another working folder"
        changed = changes_between(self.variables, variables).keys() - {"PYTHONPATH"}
        read = [
            one for one in changed if one.startswith(READ_AS_PYTHON_STARTS) or one in _ALSO_READ_AS_IT_STARTS
        ]
        return f"Python reads {listed(sorted(read), 'and')} as it starts" if read else None

    def _packages(self) -> tuple[Path, Path, str]:
        """`python` and `python3` are often the same file, and in a virtual environment both are links."""
        return Path(self.python).parent, Path(self.python).resolve(), self.variables["PYTHONPATH"]


def _interpreter(program: Program, variables: dict[str, str], directory: Path) -> str:
    """An image may have `python3` alone, and a command may be just a file."""
    named = python_command(program.command).interpreter or "python"
    if "/" in named:
        return str(directory / named)
    folders = (str(directory / folder) for folder in variables.get("PATH", os.defpath).split(os.pathsep))
    return shutil.which(named, path=os.pathsep.join(folders)) or sys.executable


def _of_the_system(launch: Launch, paths: Paths) -> dict[str, str]:
    variables = for_epoch(launch, paths) | for_the_cache(launch.compilation_cache, paths)
    variables["PYTHONPATH"] = _outside(variables["PYTHONPATH"], paths.files)
    return {name: value for name, value in variables.items() if name not in _OF_ONE_EPOCH}


def _outside(python_path: str, files: Path) -> str:
    entries = python_path.split(os.pathsep)
    return os.pathsep.join(
        one for one in entries if one.startswith("/") and not Path(one).is_relative_to(files)
    )
