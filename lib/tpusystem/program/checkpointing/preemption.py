"""Notices SIGTERM, which is how a preemption, maintenance and a cancel announce themselves."""

from __future__ import annotations

import signal
import threading

import jax
from jax.experimental import multihost_utils


class Preemption:
    """JAX takes the signal in a process that has joined its peers. In any other, this does."""

    def __init__(self, first_step: int) -> None:
        self.is_signalled = False
        """This host has had the signal, and the others do not know."""
        # JAX wants consecutive numbers. These are the steps if those are, so the program may ask it too.
        self._calls = first_step
        self._asks_jax = jax.distributed.is_initialized() and jax.config.values.get(
            "jax_enable_preemption_service", True
        )
        is_free = threading.current_thread() is threading.main_thread() and (
            signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        )
        self._has_handler = is_free and not self._asks_jax
        if self._has_handler:
            signal.signal(signal.SIGTERM, self._on_signal)

    def has_reached_all_hosts(self) -> bool:
        """Call it at every step. It is true on all hosts at the same one."""
        self._calls += 1
        if self._asks_jax:
            return bool(multihost_utils.reached_preemption_sync_point(self._calls))
        return self.is_signalled and jax.process_count() == 1

    def close(self, was_obeyed: bool) -> None:
        """A signal that came after the last step has its usual effect now."""
        if self._has_handler and signal.getsignal(signal.SIGTERM) == self._on_signal:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if self.is_signalled and not was_obeyed:
                signal.raise_signal(signal.SIGTERM)

    def _on_signal(self, *_: object) -> None:
        self.is_signalled = True
