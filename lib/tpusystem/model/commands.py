"""What a run's command, variables and file paths may be. The operator and the agent both check them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tpusystem.model.errors import InvalidSpec

READ_AT_START = ("JAX_", "XLA_", "TPU_", "LIBTPU_", "PYTHON", "LD_")
"""Variables with these prefixes have been read by the time a Warm run begins."""

SET_BY_THE_AGENT = (
    "TPUSYSTEM_.*",
    "TPU_WORKER_(ID|HOSTNAMES)",
    "TPU_PROCESS_ADDRESSES",
    "MEGASCALE_(NUM_SLICES|SLICE_ID|COORDINATOR_ADDRESS|PORT)",
    "JAX_COORDINATOR_(BIND_)?ADDRESS",
)
AGENT_VARIABLE_PATTERN = f"^({'|'.join(SET_BY_THE_AGENT)})$"

SECRET_PATTERN = "^[A-Za-z_][A-Za-z0-9_]*$"

SESSION = ("python", "-m", "tpusystem_agent.session")
"""The command of a run that is a session."""

_REFERENCE = re.compile(r"\$\((TPUSYSTEM_[A-Z_]+)\)")
_INTERPRETER = re.compile(r"python[0-9.]*")


@dataclass(frozen=True)
class PythonCommand:
    target: str
    is_module: bool
    arguments: tuple[str, ...]
    interpreter: str | None = None

    @property
    def words(self) -> list[str]:
        """The words that follow the interpreter."""
        return [*(["-m"] if self.is_module else []), self.target, *self.arguments]


def python_command(command: Sequence[str]) -> PythonCommand:
    """Reads the command of a Warm or Primed run, which must name a file or a module."""
    words = list(command)
    if words and _INTERPRETER.fullmatch(PurePosixPath(words[0]).name):
        words = words[1:]
        # A run's output is unbuffered anyway.
        if words[:1] == ["-u"]:
            words = words[1:]
        if words[:1] == ["-m"] and len(words) > 1:
            return PythonCommand(words[1], True, tuple(words[2:]), command[0])
        if words and not words[0].startswith("-"):
            return PythonCommand(words[0], False, tuple(words[1:]), command[0])
    elif words and words[0].endswith(".py"):
        return PythonCommand(words[0], False, tuple(words[1:]))
    raise InvalidSpec(
        "A Warm run executes inside a Python process that is already running, and so does a Primed one. Its "
        "command must be `python FILE ...` or `python -m MODULE ...`. "
        "For any other command, use --fresh, or `start: Fresh` in a manifest."
    )


def expanded(command: Sequence[str], variables: Mapping[str, str]) -> tuple[str, ...]:
    """Replaces `$(TPUSYSTEM_NAME)`, and only that: any other `$(...)` may be meant for a shell."""

    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in variables:
            raise LookupError(f"its command has {reference[0]}, and this run has no such variable")
        return variables[reference[1]]

    return tuple(_REFERENCE.sub(value_of, word) for word in command)


def relative_path(path: str) -> PurePosixPath:
    """A file's place inside the run's directory."""
    relative = PurePosixPath(path)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts or "\0" in path:
        raise InvalidSpec(
            f"The file path {path[:200]!r} is not inside the run's directory. "
            "Use a relative path without `..`."
        )
    return relative
