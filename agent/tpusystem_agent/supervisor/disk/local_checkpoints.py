"""The pod's folder in memory. It outlasts a run's attempts, and is emptied before any other run starts."""

import json
import os
from contextlib import suppress
from pathlib import Path

from tpusystem.model import environment
from tpusystem.model.orders import Launch, Program
from tpusystem_agent.local_cache.removal import remove

_OWNER = "local-checkpoints.json"
_JOINING = "jax-init-info.txt"
_OF_ONE_ATTEMPT = ("replicator.*", "*.restore")
_REPLICATORS_NOTES = ".replicator"


def hand_to(program: Program, launch: Launch, work: Path) -> None:
    """Call it before each attempt. Raises if another run's files cannot be removed."""
    if not (path := os.environ.get(environment.LOCAL_CHECKPOINT_DIR)) or program.set_up_only:
        return
    folder, place, last = Path(path), [launch.rank, launch.world_size], {}
    with suppress(OSError, ValueError):
        last = json.loads((work / _OWNER).read_bytes())
    if last.get("uid") != program.uid:
        for entry in folder.iterdir():
            remove(entry)
        if left := next(folder.iterdir(), None):
            raise LookupError(f"an earlier run's {left} cannot be removed. Delete this pod")
    elif (last["attempt"] + 1, last["place"]) != (program.attempt, place):
        _remove_emergency_steps(folder)
    (work / _OWNER).write_text(json.dumps({"uid": program.uid, "attempt": program.attempt, "place": place}))
    for entry in (entry for pattern in _OF_ONE_ATTEMPT for entry in folder.glob(pattern)):
        remove(entry)
    _tell_how_to_join(folder, f"{launch.rank}\n{launch.coordinator}\n")


def _remove_emergency_steps(folder: Path) -> None:
    """Orbax would restore them although this pod has missed an attempt, or has another rank now.

    Our own copies and the replicator's say whose shards they hold, and from when.
    """
    if not (folder / _REPLICATORS_NOTES).exists():
        for entry in folder.iterdir():
            if entry.name.isdecimal():
                remove(entry)


def _tell_how_to_join(folder: Path, text: str) -> None:
    """MaxText and Orbax wait for this file. A full folder must not keep other programs from starting."""
    remove(folder / _JOINING)
    with suppress(OSError):
        (folder / _JOINING).write_text(text)
