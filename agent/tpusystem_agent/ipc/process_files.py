"""What each Python process has of its own in the epoch's folder."""

import os
import signal

# By default neither does anything to a running process, so one that was not prepared takes no harm.
STACK_SIGNAL = signal.SIGCONT
"""Resumes a stopped process, and makes the main thread write the stacks when it next runs Python."""
STUCK_STACK_SIGNAL = signal.SIGURG
"""Makes `faulthandler` write them at once, which is safe only while they do not change."""


def stack_dump(epoch_dir: "str | os.PathLike[str]", pid: int) -> str:
    """The process writes its stacks here."""
    return f"{epoch_dir}/{pid}"


def stack_requests(epoch_dir: "str | os.PathLike[str]", pid: int) -> str:
    """A named pipe, if the process has a thread that writes the stacks whenever a byte arrives."""
    return f"{epoch_dir}/{pid}.ask"


def control_socket(epoch_dir: "str | os.PathLike[str]", pid: int) -> str:
    return f"{epoch_dir}/{pid}.sock"
