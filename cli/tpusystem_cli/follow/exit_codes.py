"""The exit code of a command that has followed a run."""

import signal

from tpusystem.api.run import RunPhase, RunStatus

INTERRUPTED = 128 + signal.SIGINT


def exit_code(status: RunStatus) -> int:
    if status.phase is RunPhase.SUCCEEDED:
        return 0
    code = (status.exit_code or 0) % 256
    return code or (INTERRUPTED if status.phase is RunPhase.CANCELLED else 1)
