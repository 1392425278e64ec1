"""Writes stacks as `faulthandler` does, so that the agent has one format to read."""

import sys
import threading
import traceback
from collections.abc import Iterable
from itertools import islice
from types import FrameType, TracebackType

_MOST_FRAMES = 100
_MOST_CHARACTERS = 24_000


def of_threads(launching_thread: int | None) -> str:
    """The main thread comes last, and the one that launches is the current one."""
    frames, first = sys._current_frames(), (threading.main_thread().ident, launching_thread)
    frames.pop(threading.get_ident(), None)
    threads: dict[str, None] = {}
    room = _MOST_CHARACTERS
    for thread in sorted(frames, key=lambda thread: first.index(thread) if thread in first else len(first)):
        text = _thread(traceback.walk_stack(frames[thread]), thread == launching_thread)
        if text not in threads and len(text) <= room:
            threads[text] = None
            room -= len(text)
    return "".join(reversed(threads))


def of_frame(frame: FrameType) -> str:
    return _thread(traceback.walk_stack(frame), is_current=True)


def of_traceback(trace: TracebackType) -> str:
    return _thread(reversed(list(traceback.walk_tb(trace))), is_current=True)[:_MOST_CHARACTERS]


def _thread(frames: Iterable[tuple[FrameType, int]], is_current: bool) -> str:
    lines = (
        f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
        for frame, line in islice(frames, _MOST_FRAMES)
    )
    title = "Current thread" if is_current else "Thread"
    return f"{title} 0x0 (most recent call first):\n{''.join(lines)}"
