"""Says what happens to checkpoints: to the user on standard error, and to the agent."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from tpusystem.model import checkpoint_events


def say(message: str) -> None:
    """All hosts call it, and process 0 prints."""
    if jax.process_index() == 0:
        print(f"tpusystem: {message}", file=sys.stderr, flush=True)


def warn(event: str, message: str) -> None:
    """For what this host alone knows. `message` completes a sentence that begins with the host's name."""
    print(f"tpusystem: process {jax.process_index()} {message}.", file=sys.stderr, flush=True)
    announce(event, message=message)


def announce(event: str, **options: str | int) -> None:
    jax.monitoring.record_event(event, **options)


@contextmanager
def blocking() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        jax.monitoring.record_event_duration_secs(checkpoint_events.BLOCKED, time.monotonic() - began)
