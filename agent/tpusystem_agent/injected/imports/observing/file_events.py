"""The audit events that show a use of a file. Python has none for `os.stat` and its like, so we add one."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from tpusystem_agent.injected.imports.observing import audit

OPENING = frozenset(("open", "os.listdir", "os.scandir", "sqlite3.connect"))
PROBE = "tpusystem.file_probe"
"""Something asks whether a file exists, or for its size or times."""

# A package that looks at the stack makes these read the source of whatever is importing it.
_SOURCE_READERS = ("inspect", "linecache", "tokenize")


def path_in(arguments: tuple[Any, ...]) -> str | None:
    """Of one of these events. None if the file is given by its descriptor."""
    path = "." if arguments[0] is None else arguments[0]
    return os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else None


def is_incidental(caller: FrameType) -> bool:
    """Whether the file is used only by our own hooks, or to show a stack."""
    return audit.is_our_hook(caller) or audit.module_of(caller) in _SOURCE_READERS


def auditing_probes() -> AbstractContextManager[None]:
    return intercepting(("stat", "lstat", "access"), _audit_probe)


def _audit_probe(real: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    sys.audit(PROBE, arguments[0] if arguments else options.get("path"))
    return real(*arguments, **options)


@contextmanager
def intercepting(names: Sequence[str], call: Callable[..., Any]) -> Iterator[None]:
    """Calls of these functions of `os` go to `call`, with the real function before their arguments."""
    # Python 3.10's pathlib keeps references of its own.
    owners = [os, getattr(sys.modules.get("pathlib"), "_normal_accessor", None)]
    stand_ins = [
        (owner, name, _StandIn(name, getattr(owner, name), call))
        for owner in owners
        for name in names
        if hasattr(owner, name)
    ]
    for owner, name, stand_in in stand_ins:
        setattr(owner, name, stand_in)
    try:
        yield
    finally:
        for owner, name, stand_in in stand_ins:
            if getattr(owner, name) is stand_in:
                setattr(owner, name, stand_in.real)


class _StandIn:
    """For a function of `os`. A package may keep it, or look for it in a set such as `os.supports_fd`."""

    def __init__(self, name: str, real: Callable[..., Any], call: Callable[..., Any]) -> None:
        self.__name__, self.real, self._call = name, real, call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._call(self.real, *arguments, **options)

    def __eq__(self, other: object) -> bool:
        return self.real == other

    def __hash__(self) -> int:
        return hash(self.real)
