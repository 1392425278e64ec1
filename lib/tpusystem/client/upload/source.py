"""The state of the Git checkout that a run's code comes from."""

import os
import subprocess
from contextlib import suppress

from tpusystem.api.run import GitSource

# Git must neither start a monitor that the checkout configures, nor lock the user's index.
_STATUS = "git -c core.fsmonitor=false --no-optional-locks status --porcelain=v2 --branch --no-ahead-behind"
_COMMIT = b"# branch.oid "
_TIMEOUT_SECONDS = 10


def git_source_of(directory: str | os.PathLike[str]) -> GitSource | None:
    """Returns None without Git, outside a checkout, and before the first commit."""
    with suppress(OSError, subprocess.SubprocessError, ValueError):
        lines = subprocess.run(
            [*_STATUS.split(), "--untracked-files=normal"],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECONDS,
        ).stdout.splitlines()
        commit = b"".join(line.removeprefix(_COMMIT) for line in lines if line.startswith(_COMMIT))
        return GitSource(commit=commit.decode(), dirty=any(not line.startswith(b"#") for line in lines))
    return None
