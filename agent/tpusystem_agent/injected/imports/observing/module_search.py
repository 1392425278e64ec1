"""Which modules and distributions an import looks for, including those that it does not find."""

# ruff: noqa: PTH118, PTH208
# Importing pathlib would change what the program finds imported.

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from typing import Any


def found_elsewhere(name: str, path: Sequence[str], usual_path: Sequence[str]) -> str | None:
    """Where `path` leads for a top-level module, if `usual_path` leads to another one or to none."""
    found, usual = _places(name, path), _places(name, usual_path)
    return None if found == usual else next((one for one in found if one not in usual), f"no {name}")


def _places(name: str, path: Sequence[str]) -> list[str]:
    if (spec := PathFinder.find_spec(name, list(path))) is None:
        return []
    # A namespace package has no origin, and any number of folders.
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    return list(dict.fromkeys(map(os.path.abspath, places)))


class ModuleSearch:
    """A finder that finds nothing."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._distributions: set[str] = set()
        """The empty name stands for all."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        self._names.add(name.partition(".")[0])

    def find_distributions(self, context: Any = None) -> list[Any]:
        self._distributions.add(_normalized(getattr(context, "name", None) or ""))
        return []

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def found_elsewhere(self, path: Sequence[str], usual_path: Sequence[str]) -> str | None:
        """Something that the import would find on `path`, and did not find on `usual_path`."""
        added = [entry for entry in path if entry not in usual_path]
        is_only_longer = [entry for entry in path if entry in usual_path] == list(usual_path)
        for name in sorted(self._names.difference(sys.builtin_module_names)):
            # Most names are in none of the added folders, which is quicker to find out.
            may_differ = not is_only_longer or PathFinder.find_spec(name, added)
            if may_differ and (place := found_elsewhere(name, path, usual_path)):
                return place
        return next((one for folder in added for one in self._metadata_in(folder)), None)

    def _metadata_in(self, folder: str) -> Iterator[str]:
        with suppress(OSError):
            for name in os.listdir(folder or ".") if self._distributions else ():
                stem, _, kind = name.rpartition(".")
                is_wanted = self._distributions & {"", _normalized(stem.partition("-")[0])}
                if kind in ("dist-info", "egg-info") and is_wanted:
                    yield os.path.join(folder, name)


def _normalized(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")
