"""TPUSYSTEM_INPUT_DIR: a link to the output folder of each run that this one comes after."""

from collections.abc import Sequence
from pathlib import Path

from tpusystem.model.orders import Input
from tpusystem.model.run_folders import run_folders
from tpusystem.model.worker_ranges import from_ranges
from tpusystem.remote.run_files import RunFiles
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt


def lay_out(folder: Path, inputs: Sequence[Input], attempt: StoredAttempt) -> None:
    """Raises `LookupError` unless every one of them is whole."""
    remove(folder)
    folder.mkdir()
    for one in inputs:
        if source := _output_of(one, attempt):
            (folder / one.name).symlink_to(source)
        else:
            (folder / one.name).mkdir()


def _output_of(earlier: Input, attempt: StoredAttempt) -> Path | None:
    """None if it wrote nothing that this worker could see."""
    work = Path(attempt.work)
    folders = run_folders(work, attempt.runs_folder, earlier.run, earlier.uid, attempt.worker)
    if earlier.in_storage:
        if not (attempt.runs_folder and folders[-1].output.is_dir()):
            raise LookupError(
                f"its system's storage does not have the outputs of {earlier.name}. Run it on a system with "
                f"the storage that {earlier.name} had"
            )
        return folders[-1].output
    is_whole = folders[0].output.is_dir() and not RunFiles(work, folders[:1]).has_left_out("")
    if not is_whole and attempt.worker in from_ranges(earlier.workers):
        raise LookupError(
            f"it no longer has all that {earlier.name} wrote on it. Run `kubectl tpu storage create`, so "
            "that outputs outlast the pods"
        )
    return folders[0].output if is_whole else None
