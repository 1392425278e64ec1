"""The numbers that a program reports for its run's status. Each is a small file, which the agent reads."""

import contextlib
import operator
import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, SupportsFloat

from tpusystem.model import environment
from tpusystem.model.curves import MOST_NUMBERS
from tpusystem.model.errors import listed, quoted

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_./@-]{0,62}")
_LONGEST_VALUE = 32
_VALUE = re.compile(r"-?(inf|[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?)|nan")
# A name may hold a slash, as in `train/loss`, and a file's name may not.
_SLASH = "+"
CALLS = ".calls"
"""Each call adds a line here, such as `1767225600.5 step=3 loss=0.5`, so that the agent sees them all."""

_names: set[str] = set()


def report(**numbers: SupportsFloat) -> None:
    """Records numbers, as in `report(step=step, loss=loss)`.

    The latest value of each goes into the run's status, and all values go into its curves. Outside a run, it
    only checks them. An array is read from its device, so the program waits for the step that computes it.
    """
    values = {name: _as_text(name, number) for name, number in numbers.items()}
    if len(_names | values.keys()) > MOST_NUMBERS:
        raise ValueError(
            f"A run can report {MOST_NUMBERS} names, and {listed(sorted(values.keys() - _names))} "
            "would be more. Send the rest to TensorBoard or the like."
        )
    _names.update(values)
    if folder := os.environ.get(environment.REPORTED):
        # A full disk must not end the training only because its numbers cannot be reported.
        with contextlib.suppress(OSError):
            _write(Path(folder), values)


def read(folder: Path) -> dict[str, str]:
    """Skips anything invalid, because the program can write any file into the folder."""
    found = {}
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for _, entry in zip(range(4 * MOST_NUMBERS), entries, strict=False):
            if _NAME.fullmatch(name := entry.name.replace(_SLASH, "/")) and entry.is_file():
                with Path(entry).open(errors="replace") as file:
                    found[name] = file.read(_LONGEST_VALUE + 1)
    return valid(found)


def parse_call(line: str) -> tuple[float, dict[str, float]] | None:
    """The time and the numbers of a line in `CALLS`."""
    moment, *pairs = line.split(" ")
    with contextlib.suppress(ValueError):
        numbers = valid(dict(pair.split("=") for pair in pairs))
        return (
            (float(moment), {name: float(text) for name, text in numbers.items()})
            if 0 < float(moment) < 2**33
            else None
        )
    return None


def latest(folder: Path, name: str) -> tuple[float, float]:
    """One number, and the time at which it was reported. Raises `OSError` or `ValueError`."""
    if not (path := folder / name).is_file():
        raise FileNotFoundError(path)
    with path.open() as file:
        return float(file.read(_LONGEST_VALUE)), os.fstat(file.fileno()).st_mtime


def valid(numbers: Mapping[str, str]) -> dict[str, str]:
    sound = (
        (name, text)
        for name, text in numbers.items()
        if _NAME.fullmatch(name) and len(text) <= _LONGEST_VALUE and _VALUE.fullmatch(text)
    )
    return dict(sorted(sound)[:MOST_NUMBERS])


def _as_text(name: str, number: Any) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{quoted(name)} cannot be reported. A name begins with a letter, and has up to 63 letters, "
            "digits and `_./@-`."
        )
    with contextlib.suppress(TypeError):
        if abs(whole := operator.index(number)) < 2**63:
            return str(int(whole))
    if isinstance(number, str | bytes):
        raise TypeError(f"The reported {name} is the text {quoted(number)}, and must be a number.")
    try:
        return repr(float(number))
    except TypeError as error:
        raise TypeError(
            f"The reported {name} must be one number, and be reported outside jax.jit: {error}"
        ) from error


def _write(folder: Path, values: Mapping[str, str]) -> None:
    folder.mkdir(exist_ok=True)
    draft = folder / f".{os.getpid()}-{threading.get_ident()}"
    for name, text in values.items():
        draft.write_text(text)
        draft.replace(folder / name.replace("/", _SLASH))
    with (folder / CALLS).open("a") as calls:
        calls.write(" ".join([f"{time.time():.3f}", *map("=".join, values.items())]) + "\n")
