"""Recognizes and describes the exceptions with which a program ends."""

import re

_STATUS = re.compile(r"(UNKNOWN|INTERNAL|UNAVAILABLE|ABORTED|DEADLINE_EXCEEDED|FAILED_PRECONDITION): ")
JOINED_TWICE = (
    "a child process called jax.distributed.initialize(), although its host has joined already. Processes "
    "that multiprocessing or a data loader spawns import the main file again, so call it under "
    '`if __name__ == "__main__":`'
)


class JoinedTwice(RuntimeError):
    def __init__(self, message: str = JOINED_TWICE) -> None:
        super().__init__(message)


def runtime_error_behind(error: BaseException | None) -> str | None:
    """The message of JAX's own error, wherever that is in the chain of exceptions."""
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
