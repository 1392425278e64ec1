"""The forms that a run's `requirements` can take, and the options of uv that choose among a project's."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import PurePosixPath

from tpusystem.model.errors import InvalidSpec, quoted

UV_LOCK = "uv.lock"
PYPROJECT = "pyproject.toml"

UV_SWITCHES = (
    *("--all-extras", "--all-groups", "--all-packages", "--frozen"),
    *("--dev", "--no-dev", "--only-dev", "--no-default-groups"),
)
UV_CHOICES = ("--extra", "--no-extra", "--group", "--no-group", "--only-group", "--package")
"""Each takes a name."""

_FOR_A_PYLOCK = ("--extra", "--all-extras", "--group")
_PYLOCK = re.compile(r"pylock\.([^.]+\.)?toml")
_NAME = re.compile(r"[A-Za-z0-9][-\w.]*")
_INLINE_METADATA = re.compile(rb"^(?:\xef\xbb\xbf)?# /// script\r?\n((?:#.*\n)*?)# ///\r?$", re.MULTILINE)


class Form(Enum):
    FOR_PIP = auto()
    PROJECT = auto()
    PYLOCK = auto()
    SCRIPT = auto()


def form_of(requirements: str) -> Form:
    name = PurePosixPath(requirements).name
    if name in (UV_LOCK, PYPROJECT):
        return Form.PROJECT
    return Form.PYLOCK if _PYLOCK.fullmatch(name) else Form.SCRIPT if name.endswith(".py") else Form.FOR_PIP


def inline_metadata(script: bytes) -> bytes | None:
    """The comment in which a script names its dependencies (PEP 723), and all that is joined to its end."""
    found = _INLINE_METADATA.search(script)
    rest = re.match(rb"(?:\n#.*)*", script[found.end() :]) if found else None
    return found[0] + rest[0] if found and rest else None


def check_uv_options(requirements: str | None, options: Sequence[str]) -> None:
    form = form_of(requirements or "")
    allowed = {
        Form.PROJECT: (*UV_SWITCHES, *UV_CHOICES),
        Form.PYLOCK: _FOR_A_PYLOCK,
        Form.SCRIPT: ("--frozen",),
    }
    for option in options:
        flag, equals, name = option.partition("=")
        if not (_NAME.fullmatch(name) if flag in UV_CHOICES else flag in UV_SWITCHES and not equals):
            raise InvalidSpec(
                f"{quoted(option)} does not choose among a project's packages, as --extra=tpu does."
            )
        if flag not in allowed.get(form, ()):
            given = f"and these are {requirements}" if requirements else "and the run has none"
            raise InvalidSpec(f"{flag} needs {UV_LOCK} or {PYPROJECT} as the requirements, {given}.")
