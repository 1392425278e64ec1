"""An exception as text that is the same on all hosts that raised it alike."""

import contextlib
import io
import linecache
import traceback
from pathlib import Path

_OUR_FOLDER = str(Path(__file__).parents[2])
_MESSAGE_LIMIT = 4000
_TRACEBACK_LIMIT = 32_000


class UsageError(Exception):
    """A session cannot do as it was asked. The message says it all, so there is no traceback."""


def remember_source(name: str, source: str) -> None:
    """For tracebacks and `inspect`. With no time of change, the entry is never checked against a file."""
    lines = io.StringIO(source if source.endswith("\n") else f"{source}\n", newline=None).readlines()
    linecache.cache[name] = len(source), None, lines, name


def describe(error: BaseException) -> dict[str, str]:
    message = "(its message cannot be shown)"
    with contextlib.suppress(Exception):
        message = str(error)
    whole = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = whole
    while link:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_OUR_FOLDER)]
        link = link.__cause__ or link.__context__
    text = "" if isinstance(error, UsageError) else "".join(whole.format())
    if len(text) > _TRACEBACK_LIMIT:
        text = f"{text[: _TRACEBACK_LIMIT // 2]}\n[...]\n{text[-_TRACEBACK_LIMIT // 2 :]}"
    return {"name": type(error).__name__, "message": message[:_MESSAGE_LIMIT], "traceback": text}
