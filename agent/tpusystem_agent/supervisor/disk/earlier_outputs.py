"""Gives a run the output folder of the one that it resumes.

In storage the folder stays where it is, and the new run's has a link to it. On a pod's disk it moves to the
new run, which holds it from then on.
"""

import os
from contextlib import suppress
from pathlib import Path

from tpusystem.model.orders import EarlierOutputs
from tpusystem.model.run_folders import RunFolder, run_folders
from tpusystem.remote.run_files import RunFiles
from tpusystem_agent.supervisor.disk import written
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt


def folders_of(earlier: EarlierOutputs, attempt: StoredAttempt) -> list[RunFolder]:
    return run_folders(Path(attempt.work), attempt.runs_folder, earlier.name, earlier.uid, attempt.worker)


def take_over(earlier: EarlierOutputs, attempt: StoredAttempt, rank: int) -> str | None:
    """Returns what the worker lacks, as the end of a sentence. Raises if it could get only a part."""
    theirs, own = folders_of(earlier, attempt), attempt.folders
    if earlier.in_storage:
        if not (attempt.runs_folder and theirs[-1].output.is_dir()):
            raise LookupError(
                f"its system's storage does not have the outputs of {earlier.name}. Resume it on a system "
                "with the storage that it had"
            )
        own[-1].path.mkdir(exist_ok=True)
        # All workers try, and one is first.
        with suppress(FileExistsError):
            own[-1].output.symlink_to(os.path.relpath(theirs[-1].output, own[-1].path))
        return None
    if own[0].output.exists() or (attempt.runs_folder and attempt.attempt > 1):
        return None
    if not theirs[0].output.is_dir():
        had_files = int(earlier.ranks_with_files, 16) >> rank & 1
        advice = "Run `kubectl tpu storage create`, so that outputs outlast the pods"
        return f"no longer has the files that {earlier.name} wrote on it. {advice}" if had_files else None
    if RunFiles(Path(attempt.work), theirs[:1]).has_left_out(""):
        raise LookupError(
            f"it has only a part of the outputs of {earlier.name}: they were fetched, and pruned"
        )
    if not attempt.runs_folder:
        own[0].path.mkdir(exist_ok=True)
        theirs[0].output.rename(own[0].output)
    elif any(written.files_in(theirs[0].output)):
        raise LookupError(f"the outputs of {earlier.name} are on its disk, and the system uses storage now")
    return None
