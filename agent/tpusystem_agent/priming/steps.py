"""What a Primed program imports, in order. It writes that down, and the agent primes the next one with it."""

import json
import os
from contextlib import suppress
from typing import NamedTuple

_FILE = "imports.jsonl"
_MOST_BYTES = 1 << 20


class Step(NamedTuple):
    module: str
    """Or `module:name`, for what a package loads only when it is asked for."""
    variables: dict[str, str | None]
    """Those that the program has set or removed since the last step."""


def append(folder: str, step: Step) -> None:
    with suppress(OSError), open(f"{folder}/{_FILE}", "a") as file:  # noqa: PTH123
        file.write(json.dumps(step) + "\n")


def read(folder: os.PathLike[str]) -> list[Step]:
    with suppress(OSError, TypeError, ValueError), open(f"{folder}/{_FILE}", "rb") as file:  # noqa: PTH123
        *whole_lines, _ = file.read(_MOST_BYTES).split(b"\n")
        return [Step(*json.loads(line)) for line in whole_lines]
    return []
