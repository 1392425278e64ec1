"""Judges an error that a command ignored, in a process that had not come as far as importing JAX.

It may be the trainer's, or that of a probe which is allowed to fail. Only a clear case fails the run.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tpusystem_agent.failures.exit_note import Note
from tpusystem_agent.failures.source_imports import reaches_jax
from tpusystem_agent.ipc.environment import NO_EXIT_CHECK, skips_exit_check
from tpusystem_agent.ipc.events import ENDED
from tpusystem_agent.supervisor.monitoring.exits.ledger import EarlyError, Ledger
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
    reaches_jax: bool = False


def find(
    ledger: Ledger, command: Sequence[str], variables: Mapping[str, str], output: str
) -> Swallowed | None:
    """Call it after an exit 0."""
    if skips_exit_check(variables):
        return None
    found = [
        *(_of_python(error, command, ledger.last_start) for _, error in sorted(ledger.early_errors.items())),
        *filter(None, [_of_the_shell(command, output)]),
    ]
    if any(note.joined for note in ledger.notes):
        return next((Swallowed(one.note, False) for one in found if one.reaches_jax), None)
    return max(found, key=lambda one: one.fails_the_run, default=None)


def _of_python(error: EarlyError, command: Sequence[str], last_start: float) -> Swallowed:
    note = error.note
    is_a_trainer = error.reaches_jax or (bool(error.script) and reaches_jax(error.script, error.path))
    ends_the_command = any(_starts(words, note.program) for words in last_pipeline(command))
    is_clear = is_a_trainer or (error.has_crashed and ends_the_command)
    # A pipe into `head` ends a healthy program this way.
    was_cut_off = note.error.startswith("BrokenPipeError")
    return Swallowed(note, is_clear and not was_cut_off and last_start < note.time, is_a_trainer)


def _starts(words: list[str], program: str) -> bool:
    names = [word.rpartition("/")[2] for word in words]
    return names[0] == program or (
        names[0].startswith(("python", "uv")) and program.removeprefix("python ") in names
    )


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
    note = Note(0, name[:100], False, ENDED, _NOT_FOUND_STATUS, f"{name}: {error}")
    return Swallowed(note, is_clear)
