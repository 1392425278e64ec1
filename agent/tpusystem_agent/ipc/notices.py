"""How any Python process of a run tells the agent something: a small file in the epoch's folder."""

import contextlib
import os

FOLDER = "TPUSYSTEM_STACKS"
"""The variable that names the folder."""

THREAD_DIED = "ThreadDied"
RECORDER_OFF = "RecorderOff"
JOINED_TWICE = "JoinedTwice"
SESSION_ENDED = "SessionEnded"
NOT_PRELOADED = "NotPreloaded"
IMPORT_SECONDS = "ImportSeconds"
FOLDER_NOT_SHARED = "FolderNotShared"
NOT_EXITING = "NotExiting"
LEFT_IN_BACKGROUND = "LeftInBackground"
CUT_SHORT = "CutShort"
SAVED = "Saved"
UNKNOWN_JAX = "UnknownJAX"

_MESSAGE_BYTES = 1000


def send(kind: str, message: str, folder: os.PathLike[str] | None = None) -> None:
    """Only the first of each kind counts, so a pool whose workers die for ever fills no disk."""
    with contextlib.suppress(KeyError, OSError):
        file = os.open(f"{folder or os.environ[FOLDER]}/{kind}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.write(file, " ".join(message.split()).encode(errors="replace")[:_MESSAGE_BYTES])
        finally:
            os.close(file)


def replace(kind: str, message: str) -> None:
    """For news that outdates the last of its kind."""
    send(unfinished := f"{kind}.{os.getpid()}", message)
    with contextlib.suppress(KeyError, OSError):
        os.rename(f"{os.environ[FOLDER]}/{unfinished}", f"{os.environ[FOLDER]}/{kind}")  # noqa: PTH104


def read(folder: os.PathLike[str], kind: str) -> str:
    """Empty if there is none."""
    try:
        with open(f"{folder}/{kind}", "rb") as file:  # noqa: PTH123 - pathlib would slow every start
            return file.read(_MESSAGE_BYTES).decode(errors="replace")
    except OSError:
        return ""


def send_recorder_off(reason: str, folder: os.PathLike[str] | None = None) -> None:
    message = f"has its flight recorder off, because {reason}. Hangs are neither diagnosed nor timed out"
    send(RECORDER_OFF, message, folder)


def import_seconds(folder: os.PathLike[str]) -> int:
    text = read(folder, IMPORT_SECONDS)
    return int(text) if text.isdecimal() else 0
