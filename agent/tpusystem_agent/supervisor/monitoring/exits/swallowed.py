"""Judges an error that a command ignored, in a process that had not come as far as importing JAX.

It may be the trainer's, or that of a probe which is allowed to fail. Only a clear case fails the run.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tpusystem_agent.ipc import exit_notes
from tpusystem_agent.ipc.environment import NO_EXIT_CHECK, skips_exit_check
from tpusystem_agent.ipc.exit_notes import Note
from tpusystem_agent.supervisor.monitoring.exits.pipelines import last_pipeline

_NOT_FOUND = re.compile(
    r"^(?:\S*sh:|\S+:(?: line)? \d+:)(?: line \d+:| \d+:)? (?P<name>\S+): "
    r"(?P<error>(?:command )?not found|No such file or directory)\r?$",
    re.MULTILINE,
)
_NOT_FOUND_STATUS = 127


class Swallowed(NamedTuple):
    note: Note
    fails_the_run: bool


def find(
    epoch_dir: Path, command: Sequence[str], variables: Mapping[str, str], output: str, has_joined: bool
) -> Swallowed | None:
    """Call it after an exit 0. `has_joined` says whether any of the command's processes joined its peers."""
    if skips_exit_check(variables):
        return None
    found = [
        *filter(None, (_of_python(epoch_dir, name, command) for name in exit_notes.EARLY_ERRORS)),
        *filter(None, [_of_the_shell(command, output)]),
    ]
    if has_joined:
        return next((Swallowed(one.note, False) for one in found if one.note.reaches_jax), None)
    return max(found, key=lambda one: one.fails_the_run, default=None)


def _of_python(epoch_dir: Path, name: str, command: Sequence[str]) -> Swallowed | None:
    path = epoch_dir / exit_notes.FOLDER / name
    if not (note := exit_notes.read(str(path))):
        return None
    ends_the_command = any(_starts(words, note.program) for words in last_pipeline(command))
    is_clear = note.reaches_jax or (note.has_crashed and ends_the_command)
    # A pipe into `head` ends a healthy program this way.
    was_cut_off = note.error.startswith("BrokenPipeError")
    return Swallowed(note, is_clear and not was_cut_off and not _has_a_later_python(epoch_dir, path))


def _starts(words: list[str], program: str) -> bool:
    names = [word.rpartition("/")[2] for word in words]
    return names[0] == program or (
        names[0].startswith(("python", "uv")) and program.removeprefix("python ") in names
    )


def _has_a_later_python(epoch_dir: Path, note: Path) -> bool:
    """Each Python process makes a file for its stack as it starts."""
    with suppress(OSError), os.scandir(epoch_dir) as entries:
        failed_at = note.stat().st_mtime_ns
        return any(entry.name.isdigit() and entry.stat().st_mtime_ns > failed_at for entry in entries)
    return True


def _of_the_shell(command: Sequence[str], output: str) -> Swallowed | None:
    text = " ".join(command)
    lines = [
        line
        for line in _NOT_FOUND.finditer(output)
        # Bash says "No such file" of a missing program only if that was given by its path.
        if (line["error"].endswith("found") or "/" in line["name"])
        and f"{NO_EXIT_CHECK}=1 {line['name']}" not in text
    ]
    if not lines:
        return None
    name, error = lines[-1].group("name", "error")
    # An earlier mention may be a test for it, after which the script installs it.
    is_clear = (
        any(words[0] == name for words in last_pipeline(command))
        and len(re.findall(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])", text)) == 1
        and not output[lines[-1].end() :].strip()
        and NO_EXIT_CHECK not in text
    )
    note = Note(0, name[:100], False, exit_notes.ENDED, _NOT_FOUND_STATUS, f"{name}: {error}")
    return Swallowed(note, is_clear)
