"""Starts the session's own threads. If one of them fails, the process exits."""

import os
import threading
import traceback
from collections.abc import Callable

import jax


def start(work: Callable[[], None]) -> threading.Thread:
    def guarded() -> None:
        try:
            work()
        except jax.errors.JaxRuntimeError:
            pass  # The coordinator has gone. Were this host to exit first, it would look like the cause.
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    thread = threading.Thread(target=guarded, name="tpusystem-session", daemon=True)
    thread.start()
    return thread
