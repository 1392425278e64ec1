"""Turns `uv run train.py` into requirements and a plain command, so that its environment is kept."""

import os
import posixpath
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import tomllib

from tpusystem.client.errors import ClusterWarning
from tpusystem.client.upload.packing import CodeTree
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.requirements import (
    PYPROJECT,
    UV_CHOICES,
    UV_LOCK,
    UV_SWITCHES,
    Form,
    form_of,
    inline_metadata,
)

_NO_DIFFERENCE = ("--locked", "--exact", "--active", "--quiet", "-q", "--no-progress", "--script", "-s")
_MODULE = ("--module", "-m")


def translated(fields: Mapping[str, Any], code: CodeTree) -> Mapping[str, Any]:
    """A run that sees to its packages in another way keeps its command, for the image's own uv."""
    command, named = list(fields.get("command") or ()), fields.get("requirements")
    folder = PurePosixPath(posixpath.normpath(fields.get("working_dir") or "."))
    has_own_way = fields.get("setup") or (named and form_of(named) is Form.FOR_PIP)
    if command[:2] != ["uv", "run"] or has_own_way or not code.statuses or folder.is_absolute():
        return fields
    options, words = _split(command[2:])
    if not words or words[0].startswith("-"):
        if words:
            message = (
                f"With {words[0]}, `uv run` is left to the image's own uv, and nothing is installed ahead."
            )
            warnings.warn(message, ClusterWarning, stacklevel=2)
        return fields
    requirements = named or _script_with_metadata(folder, words[0], code) or _project_of(folder, code)
    chosen = [*(fields.get("uv_options") or ()), *options]
    words = ["python", *words] if words[0].endswith(".py") else words
    return {**fields, "command": words, "requirements": requirements, "uv_options": chosen or None}


def check_project(requirements: str, code: CodeTree) -> None:
    """Raises if uv would use a lock here that the workers will not have."""
    path, form = PurePosixPath(requirements), form_of(requirements)
    if form is Form.PROJECT and str(path.with_name(PYPROJECT)) not in code.statuses and code.statuses:
        raise InvalidSpec(
            f"{requirements} needs the {PYPROJECT} beside it, which is not among the files that are sent."
        )
    locks: dict[Form, Sequence[PurePosixPath | str]] = {
        Form.PROJECT: [folder / UV_LOCK for folder in path.parents],
        Form.SCRIPT: [f"{path}.lock"],
    }
    lock = next((str(one) for one in locks.get(form, ()) if os.path.isfile(code.root / one)), None)  # noqa: PTH113
    if lock and lock not in code.statuses:
        raise InvalidSpec(
            f"{lock} is ignored, so the workers would choose other releases. Add --include {lock}."
        )
    if form is Form.PROJECT and not lock:
        _refuse_a_part_of_a_project(code, only_of_a_workspace=True)


def _split(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The options that choose packages, and the rest from the first word that is no such option."""
    options, rest = [], list(words)
    while rest:
        flag, equals, _ = rest[0].partition("=")
        if flag in UV_CHOICES and (equals or rest[1:]):
            options.append(rest.pop(0) + ("" if equals else f"={rest.pop(0)}"))
        elif rest[0] in UV_SWITCHES:
            options.append(rest.pop(0))
        elif rest[0] in _NO_DIFFERENCE:
            rest.pop(0)
        elif rest[0] in _MODULE:
            return options, ["python", "-m", *rest[1:]]
        else:
            return options, rest[rest[0] == "--" :]
    return options, rest


def _script_with_metadata(folder: PurePosixPath, word: str, code: CodeTree) -> str | None:
    path = posixpath.normpath(folder / word)
    is_a_script = word.endswith(".py") and path in code.statuses
    return path if is_a_script and inline_metadata(code.read(path).content) is not None else None


def _project_of(folder: PurePosixPath, code: CodeTree) -> str | None:
    for place in (folder, *folder.parents):
        if str(place / PYPROJECT) in code.statuses:
            return str(place / (UV_LOCK if str(place / UV_LOCK) in code.statuses else PYPROJECT))
    _refuse_a_part_of_a_project(code, only_of_a_workspace=False)
    return None


def _refuse_a_part_of_a_project(code: CodeTree, only_of_a_workspace: bool) -> None:
    for root in code.root.parents:
        if os.path.isfile(root / PYPROJECT):  # noqa: PTH113 - Path.is_file raises if it may not look
            if not only_of_a_workspace or _is_a_member(code.root, root):
                inner = code.root.relative_to(root).as_posix()
                raise InvalidSpec(
                    f"This folder is a part of the project in {root}, and only this folder would be sent. "
                    f"Run from there, with --working-dir {inner}."
                )
            return


def _is_a_member(folder: Path, root: Path) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        workspace = tomllib.loads((root / PYPROJECT).read_text("utf-8-sig"))["tool"]["uv"]["workspace"]
        members, excluded = (
            {*(one for pattern in workspace.get(key, ()) for one in root.glob(pattern))}
            for key in ("members", "exclude")
        )
        return folder in members - excluded
    return False
