"""The caches that lie in storage, and so outlast the pods. Each owner has their own."""

import logging
import os
from pathlib import Path

from tpusystem.model import labels

log = logging.getLogger(__name__)

_PREFIX = "_cache-"


def folder_of(runs_folder: str, owner: str) -> Path:
    """No run's folder begins with `_`. Another image's user could not write to this one's."""
    return Path(runs_folder, _PREFIX + labels.digest(ascii((owner, os.getuid())), 16))


def link_hugging_face(runs_folder: str | None, owner: str) -> None:
    """Makes the library's default cache a link, so that any setting of the user's still wins.

    The token lies beside that cache and not in it. An image that comes with a cache keeps it.
    """
    hub = Path(os.environ.get("HOME") or "/", ".cache", "huggingface", "hub")
    try:
        if hub.is_symlink() and hub.readlink().parent.name.startswith(_PREFIX):
            hub.unlink()
        if runs_folder and not os.path.lexists(hub):
            hub.parent.mkdir(parents=True, exist_ok=True)
            (shared := folder_of(runs_folder, owner) / "huggingface").mkdir(parents=True, exist_ok=True)
            hub.symlink_to(shared)
    except OSError as error:
        log.warning("Hugging Face's cache cannot be kept in storage: %s", error)
