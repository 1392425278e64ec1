"""Starts background work so that its failure is never lost."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def start(
    work: Coroutine[Any, Any, T], on_failure: Callable[[BaseException], None] | None = None
) -> "asyncio.Task[T]":
    """The caller keeps the task: the loop holds it only weakly."""

    def finished(task: "asyncio.Task[T]") -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task of the agent failed.", exc_info=error)
            if on_failure:
                on_failure(error)

    task = asyncio.ensure_future(work)
    task.add_done_callback(finished)
    return task
