"""Carries what uv has downloaded to other pods, through storage.

uv's cache itself cannot lie there: it needs locks, and has many small files. So each wheel's part of it is
one tar file, which appears whole or not at all. uv compares a cached wheel's hash with the lock's.
"""

import hashlib
import logging
import os
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path

from tpusystem_agent.local_cache.installed import canonical

log = logging.getLogger(__name__)


def restore(shelf: Path, cache: Path, wanted: Collection[tuple[str, str]]) -> None:
    """`wanted` has names and versions. Whatever cannot be restored, uv downloads."""
    present = {name for name, _ in _wheels_in(cache)}
    for path in shelf.glob("*.tar") if wanted and hasattr(tarfile, "data_filter") else ():
        if tuple(path.name.split("=")[:2]) in wanted and path.name not in present:
            try:
                with tarfile.open(path, "r|") as archive:
                    archive.extractall(cache, filter="data")
            except (OSError, tarfile.TarError) as error:
                log.warning("Could not read %s: %s", path, error)


def publish(shelf: Path, cache: Path) -> None:
    shelf.mkdir(parents=True, exist_ok=True)
    present = {path.name for path in shelf.iterdir()}
    for name, link in _wheels_in(cache):
        if name not in present:
            unfinished = shelf / f"{os.urandom(8).hex()}.new"
            try:
                with tarfile.open(unfinished, "w|") as archive:
                    # uv finds the folder through the other two, so a tar that is cut short yields nothing.
                    unpacked = Path(os.path.normpath(link.parent / link.readlink()))
                    for path in (unpacked, link, link.with_name(f"{link.name}.http")):
                        archive.add(path, path.relative_to(cache))
                unfinished.replace(shelf / name)
            finally:
                unfinished.unlink(missing_ok=True)


def _wheels_in(cache: Path) -> Iterator[tuple[str, Path]]:
    """Each one's name on the shelf, and the link `wheels-*/INDEX/PACKAGE/VERSION-TAGS` to its files."""
    for note in cache.glob("wheels-*/**/*.http"):
        link = note.with_suffix("")
        if link.is_symlink() and link.exists() and not link.readlink().is_absolute():
            place = hashlib.sha256(bytes(link.relative_to(cache))).hexdigest()[:16]
            yield f"{canonical(link.parent.name)}={link.name.partition('-')[0]}={place}.tar", link
