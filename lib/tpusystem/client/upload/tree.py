"""Chooses the files of a working directory that go to the workers."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpusystem.client.errors import ClusterWarning
from tpusystem.client.upload.ignores import Patterns
from tpusystem.client.upload.limits import check_limits
from tpusystem.client.upload.packing import CodeTree, cannot_send
from tpusystem.client.upload.tree_walk import LeftOut, TreeWalk
from tpusystem.model import large_files
from tpusystem.model.errors import listed

_REMEDY = "Name one with --include to send it, or in .tpuignore to leave it out without this warning."


def scan(
    directory: str | os.PathLike[str],
    include: Iterable[str] = (),
    only_included: bool = False,
    exclude: Iterable[str] = (),
) -> CodeTree:
    """Takes what Git and `.tpuignore` allow, except credentials. Then adds `include` and drops `exclude`.

    Warns of what the user may miss. Raises `InvalidSpec` when the files are too many or too large.
    """
    root = Path(directory).resolve()
    walk = TreeWalk(root, Patterns.of_flags(root, exclude))
    try:
        for pattern in include:
            walk.include(pattern)
        if not only_included:
            walk.take_all()
    except OSError as error:
        raise cannot_send(error) from None
    # The name is ours, and a run's own folder may have been downloaded with it.
    walk.found.pop(large_files.LIST, None)
    check_limits(root, {name: status.st_size for name, status in walk.found.items()})
    for message in _warnings(walk.left_out, root, walk.found):
        warnings.warn(message, ClusterWarning, stacklevel=2)
    return CodeTree(root, walk.found)


def _warnings(left_out: LeftOut, root: Path, sent: Iterable[str]) -> Iterator[str]:
    def missing(names: set[str]) -> str:
        """Lists the names that were not sent. `include` may have added one, or a part of it, after all."""
        starts = {name[: at.start()] for name in sent for at in re.finditer("/|$", name)} if names else set()
        return listed(name if name.isprintable() else ascii(name) for name in sorted(names - starts))

    if names := missing(left_out.credentials):
        yield f"What looks like credentials was not sent: {names}. Pass tokens with --secret. {_REMEDY}"
    if names := missing(left_out.ignored):
        yield f"What your own Git settings ignore was not sent: {names}. {_REMEDY}"
    if left_out.all_but_the_included:
        yield f"Git ignores {root}, so only what --include names was sent."
    if names := missing(left_out.links):
        yield (
            f"Links that lead nowhere, out of {root} or to what Git ignores were not sent: {names}. "
            "Name one with --include to send what it leads to, or leave it out with --exclude."
        )
