"""Tells from its source whether a program that has failed would have gone on to import JAX."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

_MOST_FILES = 500
_SOURCE_BYTES = 1 << 20
_IMPORT = re.compile(
    r"(?:^(?P<indent>[ \t]*)|;[ \t]*)(?:from +(?P<package>[\w.]+) +)?import +(?P<names>\([^)]*|[^\n;#]*)",
    re.MULTILINE,
)


def reaches_jax(script: str, sys_path: Sequence[str]) -> bool:
    """Through the run's own modules, or through installed ones. It imports nothing."""
    pending, seen = deque([Path(script)]), {Path(script)}
    while pending:
        source = pending.popleft()
        for module in _imported_by(source):
            if module.partition(".")[0] == "jax":
                return True
            for path in _files_of(module, source, sys_path):
                if path not in seen and len(seen) < _MOST_FILES:
                    seen.add(path)
                    pending.append(path)
    return False


def _imported_by(source: Path) -> Iterator[str]:
    try:
        with source.open(errors="replace") as file:
            text = file.read(_SOURCE_BYTES)
    except OSError:
        return
    # Many libraries import JAX inside a function or a `try`, only for users who have it.
    is_installed = any(part.endswith(("site-packages", "dist-packages")) for part in source.parts)
    for found in _IMPORT.finditer(text):
        if is_installed and found["indent"] != "":
            continue
        names = re.findall(r"(?:^|,)[\s(]*([\w.]+)", found["names"])
        if package := found["package"]:
            yield package
            yield from (f"{package}{'' if package.endswith('.') else '.'}{name}" for name in names)
        else:
            yield from names


def _files_of(module: str, importer: Path, sys_path: Sequence[str]) -> Iterator[Path]:
    """Also those of the packages that it is in."""
    parts = module.lstrip(".").split(".")
    if level := len(module) - len(module.lstrip(".")):
        folders = list(importer.parents)[level - 1 : level]
    else:
        folders = [] if parts[0] in sys.stdlib_module_names else [Path(entry) for entry in sys_path]
    for part in filter(None, parts):
        places = [folder / part for folder in folders]
        files = (path for place in places for path in (place / "__init__.py", place.with_suffix(".py")))
        if found := next(filter(os.path.isfile, files), None):
            yield found
            folders = [found.parent] if found.name == "__init__.py" else []
        else:
            folders = list(filter(os.path.isdir, places))
