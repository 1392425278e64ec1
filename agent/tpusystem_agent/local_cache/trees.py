"""The trees of the latest runs. The one in use is in the runs' own folder, and the others are put aside."""

import itertools
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from tpusystem_agent.local_cache.removal import remove
from tpusystem_agent.local_cache.tree import Tree

_MOST_TREES = 8
# A tree with less in common is probably another project's, and is kept whole for its next run.
_SHARE_OF_AN_EDIT = 0.75


class Trees:
    def __init__(self, files: Path, aside: Path, most_bytes: int) -> None:
        self._files = files
        self._aside = aside
        self._most_bytes = most_bytes
        self._numbers = itertools.count()
        self._current: Tree | None = None
        self._others: list[Tree] = []
        """The most recently used last."""

    def tidy(self) -> None:
        """Removes what the last run has written or changed."""
        if self._current:
            with suppress(OSError, ValueError):
                self._current.clean()
                return
            self._current.remove()
            self._current = None
        remove(self._files)

    def take(self, wanted: Sequence[str], but_for: Collection[str]) -> list[str] | None:
        """Brings the tree that is most like `wanted` into use, and returns the chunks that it lacks.

        Call `tidy` first. None means that no tree fits, and the caller must clear the folder.
        """
        trees = [*self._others, *filter(None, [self._current])]
        best = max(reversed(trees), key=lambda tree: _likeness(tree, wanted), default=None)
        if best and _likeness(best, wanted) < _SHARE_OF_AN_EDIT:
            best = None
        if self._current and self._current is not best:
            self._put_aside(self._current)
        self._current = None
        missing = None
        if best:
            self._others = [tree for tree in self._others if tree is not best]
            try:
                if best.folder != self._files:
                    best.move(self._files)
                missing, self._current = best.clean(wanted, but_for), best
            except (OSError, ValueError):
                best.remove()
        self._prune()
        return missing

    def unpack(self, digests: Sequence[str], read: Callable[[str], bytes], but_for: Collection[str]) -> None:
        if self._current is None:
            if not (number := next(self._numbers)):
                # An earlier start of the container has left it.
                remove(self._aside)
            self._aside.mkdir(parents=True, exist_ok=True)
            self._files.mkdir()
            self._current = Tree(self._files, self._aside / f"{number}.json")
        if digests:
            self._current.unpack(digests, read, but_for)

    def _put_aside(self, tree: Tree) -> None:
        with suppress(OSError):
            if tree.digests:
                tree.move(self._aside / str(next(self._numbers)))
                self._others.append(tree)
                return
        tree.remove()

    def _prune(self) -> None:
        while self._others:
            if sum(tree.size for tree in self._others) > self._most_bytes:
                tree = self._others[0]
            elif len(self._others) >= _MOST_TREES:
                # Each edit of a small tree makes a new one, and must not push out a large one.
                tree = min(self._others, key=lambda tree: tree.size.bit_length())
            else:
                return
            self._others.remove(tree)
            tree.remove()


def _likeness(tree: Tree, wanted: Sequence[str]) -> float:
    return len(tree.digests.intersection(wanted)) / max(len(tree.digests), len(set(wanted)), 1)
