"""Finds a run's files that `python` would import, but that a runtime has imported from elsewhere already.

Importing them again would not help: JAX would go on using the first copy.
"""

import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from tpusystem.model.errors import listed

# Python imports these as it starts, if they exist, and so never in a process that is running already.
_AT_START = ("sitecustomize", "usercustomize")


def ignored_files(folders: list[str]) -> list[str]:
    """`folders` are the run's entries in `sys.path`."""
    return sorted(set(_ignored(folders, "")))


def warn_of_ignored(folders: list[str]) -> None:
    """Only warns, because a session gains files while it runs."""
    if ignored := ignored_files(folders):
        print(
            f"tpusystem: The session goes on without {listed(ignored, 'and')}, because it has already "
            "imported what goes by that name. Restart it. JAX and what JAX imports come only from the image.",
            file=sys.stderr,
        )


def _ignored(folders: list[str], prefix: str) -> Iterator[str]:
    for name in _candidates(folders, prefix):
        spec = PathFinder.find_spec(name, folders)
        if spec is None:
            continue
        imported = getattr(sys.modules.get(name), "__spec__", None)
        origin = imported.origin if imported else None
        if spec.origin is None:
            # A folder with no __init__.py loses to a real package, but joins a namespace such as `google`.
            if imported and origin is None:
                inside = [str(Path(folder, name.rpartition(".")[2])) for folder in folders]
                yield from _ignored(inside, f"{name}.")
        elif origin not in ("built-in", "frozen") and not (origin and _is_same(origin, spec.origin)):
            yield spec.origin


def _candidates(folders: list[str], prefix: str) -> set[str]:
    """Listing a few folders is much quicker than looking for each of a thousand modules."""
    known = {*sys.modules, *_AT_START} - {"__main__", "__mp_main__"}
    names: set[str] = set()
    for folder in folders:
        try:
            names.update(prefix + entry.name.partition(".")[0] for entry in Path(folder).iterdir())
        except NotADirectoryError:
            # The entry is a zip file.
            names.update(name for name in known if name == prefix + name.rpartition(".")[2])
        except OSError:
            continue
    return names & known


def _is_same(one: str, other: str) -> bool:
    return Path(one).resolve() == Path(other).resolve()
