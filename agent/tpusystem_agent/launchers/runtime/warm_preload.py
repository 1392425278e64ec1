"""Imports the system's `preload` into the verified runtime, while that waits for a run."""

import os
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from tpusystem.model import run_folders
from tpusystem_agent.injected.imports.observing.file_use import pretend_to_be_in
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.channel import Message
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.launchers.runtime import early_imports


def preload(modules: Sequence[str], next_message: Callable[[], Message]) -> Message:
    """Returns the next message, which is read meanwhile because a shutdown must not wait for imports."""
    messages: list[Message] = []
    # The imports stay on this thread: some packages set signal handlers.
    reader = threading.Thread(target=lambda: messages.append(next_message()), daemon=True)
    reader.start()
    epoch = Path(os.environ[EPOCH_DIR]).resolve()
    pretend_to_be_in(str(epoch.with_name(run_folders.FILES)), str(epoch / "preload"))
    for module in modules:
        try:
            early_imports.preload(module)
        except (Exception, SystemExit) as error:
            events.warn(events.NOT_PRELOADED, f"could not preload {module}: {type(error).__name__}: {error}")
    reader.join()
    return messages[0]
