"""The wheels that pip and uv have downloaded for one person, which make a rebuild cheap.

Both tools also cache what they have built and what an index has said. They do not notice all that those
depend on, so only the downloads are kept from one build to the next.
"""

import hashlib
import os
from pathlib import Path

from tpusystem_agent.local_cache.allowance import disk_allowance
from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.supervisor.disk.written import files_in

SWITCHES = ("PIP_NO_CACHE_DIR", "UV_NO_CACHE")

_DOWNLOADS = {"pip": ("http",), "uv": ("wheels-", "archive-")}


def folder_name(owner: str) -> str:
    return hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]


def prepare(caches: Path, owner: str) -> dict[str, str]:
    """Returns the variables that make a build use it. Each owner has one, as an index may be private."""
    cache = caches / folder_name(owner)
    for tool, kept in _DOWNLOADS.items():
        for path in list((cache / tool).glob("*")):
            if not path.name.startswith(kept):
                remove(path)
    cache.mkdir(parents=True, exist_ok=True)
    os.utime(cache)
    _prune(caches)
    # Through uv's usual hard links, a run that edits an installed file would change the cache.
    return {"PIP_CACHE_DIR": str(cache / "pip"), "UV_CACHE_DIR": str(cache / "uv"), "UV_LINK_MODE": "copy"}


def _prune(caches: Path) -> None:
    room = disk_allowance()
    for cache in sorted(caches.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
        size = sum(status.st_size for _, status in files_in(cache))
        if size > room:
            remove(cache)
        else:
            room -= size
