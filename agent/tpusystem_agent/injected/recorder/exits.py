"""Records how the program leaves Python."""

import re

from tpusystem_agent.injected.recorder import current
from tpusystem_agent.ipc import notices

_STATUS = re.compile(r"(UNKNOWN|INTERNAL|UNAVAILABLE|ABORTED|DEADLINE_EXCEEDED|FAILED_PRECONDITION): ")
_JOINED_TWICE = (
    "a child process called jax.distributed.initialize(), although its host has joined already. Processes "
    "that multiprocessing or a data loader spawns import the main file again, so call it under "
    '`if __name__ == "__main__":`'
)


class JoinedTwice(RuntimeError):
    def __init__(self, message: str = _JOINED_TWICE) -> None:
        super().__init__(message)


def note_exit(status: int, error: BaseException | None) -> None:
    if isinstance(error, JoinedTwice):
        notices.send(notices.JOINED_TWICE, f"failed because {_JOINED_TWICE}")
    if current.active:
        current.active.note_exit(status, error, runtime_error_behind(error))


def runtime_error_behind(error: BaseException | None) -> str | None:
    seen = set()
    while error and id(error) not in seen:
        if type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError") or _is_from_dispatch(error):
            return str(error)
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def _is_from_dispatch(error: BaseException) -> bool:
    """When a launch fails before the call has returned, JAX raises the runtime's status as a ValueError."""
    return type(error) is ValueError and bool(_STATUS.match(str(error)))
