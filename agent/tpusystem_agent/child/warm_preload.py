"""Imports the system's `preload` into the verified runtime, while that waits for a run."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from tpusystem_agent import notices
from tpusystem_agent.priming.preloading import Preloader
from tpusystem_agent.priming.replay import Replay

_ADVICE = "Set that in the system's spec.template, or use start: Primed"


def preload(
    modules: Sequence[str], next_command: Callable[[], dict[str, Any]]
) -> tuple[dict[str, Any], Replay]:
    """Returns the next command, which is read meanwhile because a shutdown must not wait for imports."""
    commands: list[dict[str, Any]] = []
    # The imports stay on this thread: some packages set signal handlers.
    reader = threading.Thread(target=lambda: commands.append(next_command()), daemon=True)
    reader.start()
    preloader = Preloader()
    for module in modules:
        try:
            preloader.load(module, {})
        except (Exception, SystemExit) as error:
            notices.send(
                notices.NOT_PRELOADED, f"could not preload {module}: {type(error).__name__}: {error}"
            )
    preloader.finish()
    reader.join()
    return commands[0], Replay(preloader.events, _ADVICE)
