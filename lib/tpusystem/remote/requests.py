"""What a client may ask of a pod. Pods outlive upgrades of clients, so fields are only ever added."""

from dataclasses import dataclass
from enum import Enum


class Action(str, Enum):
    EXEC = "exec"
    DOWNLOAD = "download"
    JOIN = "join"
    """Downloads one worker's files, except those that the client already has from others."""
    GATHER = "gather"
    """Does the same for all other workers at once, from their copies on the storage."""
    LIST = "list"
    """Names what a folder within the output folder holds."""
    UPLOAD = "upload"
    STORE = "store"
    """Takes the blocks of large files into the runs folder."""
    LOG = "log"
    CONSOLE = "console"
    DEBUG = "debug"
    TUNNEL = "tunnel"
    SESSION = "session"
    PROFILE = "profile"


@dataclass(frozen=True)
class Request:
    action: Action
    run: str | None = None
    """Without it, the latest run on the pod is meant."""
    uid: str = ""
    worker: str = "0"
    runs_folder: str | None = None

    command: tuple[str, ...] = ()
    """An empty command starts a shell."""
    terminal: str | None = None
    """The value of TERM, if the command is to have a terminal."""
    window: tuple[int, ...] = (24, 80)
    path: str = ""
    name: str = ""
    """The name of the uploaded file or folder."""
    attempt: int = 0
    offset: int = 0
    follow: bool = False
    tail: int | None = None
    """Of a log, only the end is wanted, with more lines of output than this."""
    port: int = 0
