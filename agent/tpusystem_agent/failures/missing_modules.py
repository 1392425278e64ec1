"""Says what would give a program the module that it could not import."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tpusystem.model.orders import Program
from tpusystem.model.reports import MESSAGE_LIMIT, Fault
from tpusystem.model.requirements import PYPROJECT, UV_LOCK, Form, form_of, inline_metadata

_MISSING = re.compile(r"No module named '?([\w.]+)")
_PROJECT_FILES = (UV_LOCK, "pylock.toml", PYPROJECT, "requirements.txt")


def with_hint(fault: Fault, program: Program, files: Path, directory: Path) -> Fault:
    found = _MISSING.search(fault.message)
    if not found or not (hint := _hint(found[1], program, files, directory)):
        return fault
    return replace(fault, message=f"{fault.message.rstrip('.')}. {hint}"[:MESSAGE_LIMIT])


def _hint(module: str, program: Program, files: Path, directory: Path) -> str | None:
    top, _, inner = module.partition(".")
    places = sorted(_places_of(top, files), key=lambda path: (len(path.parts), path))
    unused = None if program.requirements else next(_project_files(program, files, directory), None)
    if inner and places:
        file = f"{inner.replace('.', '/')}.py"
        return f"The run's {places[0] / top} has no {file}. If Git ignores that file, send it with --include"
    if unused:
        path = f", or put {places[0]} on the path with --env PYTHONPATH={places[0]}" if places else ""
        return f"{unused} was sent and not used. Install it with --requirements {unused}{path}"
    if places:
        return f"{top} is in {places[0]}, which is not on the path. Add it with --env PYTHONPATH={places[0]}"
    if inner:
        return None
    own = "If it is your own, it was not sent: use --include"
    if not program.requirements:
        return f"The image does not have it. If it is a package, install it with --requirements. {own}"
    choice = ", or choose it with --extra or --group" if form_of(program.requirements) is Form.PROJECT else ""
    return f"{program.requirements} does not bring it. If it is a package, add it there{choice}. {own}"


def _places_of(name: str, files: Path) -> Iterator[Path]:
    """The folders of the run from which it could be imported."""
    for path in (*files.rglob(f"{name}.py"), *(one.parent for one in files.rglob(f"{name}/__init__.py"))):
        if not (path.parent / "__init__.py").exists():
            yield path.parent.relative_to(files)


def _project_files(program: Program, files: Path, directory: Path) -> Iterator[Path]:
    scripts = (directory / word for word in program.command[:3] if word.endswith(".py") and len(word) < 256)
    folders = [folder for folder in (directory, *directory.parents) if folder.is_relative_to(files)]
    for path in (*scripts, *(folder / name for folder in folders for name in _PROJECT_FILES)):
        if path.is_relative_to(files) and path.is_file() and _names_packages(path):
            yield path.relative_to(files)


def _names_packages(path: Path) -> bool:
    if path.suffix == ".py":
        return inline_metadata(path.read_bytes()) is not None
    # Many a pyproject.toml has only a linter's settings.
    return path.name != PYPROJECT or b"dependenc" in path.read_bytes()
