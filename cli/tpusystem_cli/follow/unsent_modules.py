"""Names the file on this machine that a failed run could not import, because it was not sent."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tpusystem.api.run import RunFailure
from tpusystem.client.upload.packing import CodeTree
from tpusystem_cli.console import terminal

_MISSING = re.compile(r"No module named '?([\w.]+)|cannot import name '(\w+)' from '([\w.]+)'")
_MOST_FOLDERS = 20_000


def name_unsent_module(failure: RunFailure | None, code: CodeTree) -> None:
    if not (found := _MISSING.search(failure.message if failure else "")):
        return
    module = (found[1] or f"{found[3]}.{found[2]}").strip(".").split(".")
    if unsent := next((path for path in _files_of(module, code.root) if path not in code.statuses), None):
        path = unsent.removesuffix("/__init__.py")
        terminal.note(
            terminal.one_line(f"{path} is here, and was not sent. To send it: --include {shlex.quote(path)}")
        )


def _files_of(module: list[str], root: Path) -> Iterator[str]:
    *package, name = module
    for folder, inner, files in islice(os.walk(root), _MOST_FOLDERS):
        is_an_environment = "pyvenv.cfg" in files or "conda-meta" in inner
        inner[:] = [] if is_an_environment else [one for one in inner if not one.startswith(".")]
        place = Path(folder).relative_to(root)
        if list(place.parts[len(place.parts) - len(package) :]) == package:
            own = [file for file in files if re.fullmatch(rf"{name}\.(py|(.*\.)?so)", file)]
            own += [f"{name}/__init__.py"] * (name in inner and Path(folder, name, "__init__.py").exists())
            yield from ((place / file).as_posix() for file in own)
