"""What each Python process has of its own in the epoch's folder."""

import os
import signal

# Its default action is to be ignored, so a process that was not prepared takes no harm.
STACK_SIGNAL = signal.SIGURG


def stack_dump(epoch_dir: "str | os.PathLike[str]", pid: int) -> str:
    """`faulthandler` writes the process's stacks here at `STACK_SIGNAL`, even while Python is stuck."""
    return f"{epoch_dir}/{pid}"


def control_socket(epoch_dir: "str | os.PathLike[str]", pid: int) -> str:
    return f"{epoch_dir}/{pid}.sock"
