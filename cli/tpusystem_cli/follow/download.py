"""Fetches what `run --download` names."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from tpusystem.client.errors import ClusterError, Incomplete
from tpusystem.client.runs.run import Run
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.progress import copy_progress


def download_results(run: Run, paths: Sequence[str], workers: str | None, local: str = ".") -> bool:
    """Returns whether all paths arrived. A sweep gives each run a `local` folder, and shows no bar."""
    is_complete, is_alone = True, local == "."
    for path in paths:
        try:
            with copy_progress() if is_alone else nullcontext() as progress:
                written = run.download(path, local, workers, progress)
            is_here = written == [Path()]
            terminal.note(
                f"Downloaded {'the files into the current folder' if is_here else listed(written)}."
            )
        except (ClusterError, InvalidSpec) as error:
            whose = "" if is_alone else f" of {run.name}"
            what = {"": "The output folder", ".": "The folder"}.get(path, path)
            how = "was not downloaded in full" if isinstance(error, Incomplete) else "was not downloaded"
            terminal.error(f"{what}{whose} {how}. {error}")
            is_complete = False
    if paths and is_complete:
        run.end_download()
    return is_complete
