"""Finds why a script cannot run as it was saved. The kernel and the shells would blame something else."""

import codecs
import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tpusystem.model.reports import MESSAGE_LIMIT, Fault

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
_READERS = (*_SHELLS, "source")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_HEAD_BYTES = 4096
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CRLF = (
    "has Windows line ends (CRLF), and {} would take the carriage return for a part of each line. "
    "Save it with LF line ends, as `dos2unix` does"
)
_CARRIAGE_RETURN = re.compile(r"\\r['\u2019]: |(\^M|\r): (bad interpreter|not found|command not found)")


class BadScript(OSError):
    pass


def check(command: Sequence[str], directory: Path, variables: Mapping[str, str]) -> None:
    """Raises `BadScript` if the script that the command begins with cannot run."""
    name, *arguments = command
    if Path(name).name in _SHELLS and (text := _command_string(arguments)) is not None:
        # Only the first command: it may well mend the scripts that the later ones run.
        if words := next(iter(_simple_commands(text)), None):
            _check_simple(words, directory, variables, by_a_shell=True)
    else:
        _check_simple(command, directory, variables, by_a_shell=False)


def shell_text(command: Sequence[str]) -> str | None:
    """The TEXT of `sh -c TEXT` and the like."""
    name, *arguments = command
    return _command_string(arguments) if Path(name).name in _SHELLS else None


def with_hint(fault: Fault, command: Sequence[str], directory: Path) -> Fault:
    """Adds a hint to a command's fault, if a script that it ran was saved wrongly."""
    hint = _hint(command, directory, fault.output)
    return replace(fault, message=f"{fault.message}. {hint}"[:MESSAGE_LIMIT]) if hint else fault


def _hint(command: Sequence[str], directory: Path, output: str) -> str | None:
    for words in _simple_commands(shell_text(command) or ""):
        try:
            _check_simple(words, directory, {}, by_a_shell=True)
        except BadScript as error:
            return str(error)
    return f"A script {_CRLF.format('the shell')}" if _CARRIAGE_RETURN.search(output) else None


def _check_simple(
    words: Sequence[str], directory: Path, variables: Mapping[str, str], by_a_shell: bool
) -> None:
    name, *arguments = words
    if Path(name).name in _READERS or name == ".":
        if script := _script_among(arguments):
            _raise_if(script, _flaw_for_a_shell(_head(directory / script)))
    elif path := directory / name if "/" in name else shutil.which(name, path=variables.get("PATH")):
        _raise_if(name, _flaw_as_a_program(Path(path), directory, by_a_shell))


def _raise_if(name: str, flaw: str | None) -> None:
    if flaw:
        raise BadScript(f"{name} {flaw}")


def _flaw_for_a_shell(head: bytes) -> str | None:
    first = head.partition(b"\n")[0]
    if head.startswith(_UTF16):
        return "is saved as UTF-16, which a shell cannot read. Save it as UTF-8"
    if first.endswith(b"\r"):
        return _CRLF.format("the shell")
    # In front of a comment, it only makes the shell print an error and go on.
    if first.startswith(codecs.BOM_UTF8) and first[3:4] not in (b"#", b""):
        return "begins with a byte order mark, which spoils its first command. Save it as UTF-8 without one"
    return None


def _flaw_as_a_program(path: Path, directory: Path, by_a_shell: bool) -> str | None:
    head = _head(path)
    first = head.partition(b"\n")[0]
    if not head or (b"\0" in head and not head.startswith(_UTF16)):
        return None
    if first.startswith(b"#!"):
        if first.endswith(b"\r"):
            return _CRLF.format("Linux")
        interpreter = os.fsdecode(next(iter(first[2:].split()), b""))
        if not os.access(directory / interpreter, os.X_OK):
            return (
                f"names the interpreter {interpreter!r} in its first line, and the image has no such program"
            )
    # A shell runs a file without `#!` itself.
    elif (flaw := _flaw_for_a_shell(head)) or by_a_shell:
        return flaw
    elif first.startswith(codecs.BOM_UTF8):
        return "begins with a byte order mark, which hides its `#!` line. Save it as UTF-8 without one"
    else:
        return "has no `#!` line. Add one, or put its interpreter in front of it"
    if not os.access(path, os.X_OK):
        return "is not executable. Run `chmod +x` on it, or put its interpreter in front of it"
    return None


def _head(path: Path) -> bytes:
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
    return b""


def _command_string(arguments: Sequence[str]) -> str | None:
    options = arguments[: arguments.index(text)] if (text := _script_among(arguments)) else ()
    return text if any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", option) for option in options) else None


def _script_among(arguments: Sequence[str]) -> str | None:
    """A shell's first argument that is no option, and no option's value as in `-euo pipefail`."""
    pairs = zip(["", *arguments], arguments, strict=False)
    plain = (
        word for before, word in pairs if word[:1] not in "-+" and not re.fullmatch(r"[-+]\w*[oO]", before)
    )
    return next(plain, None)


def _simple_commands(text: str) -> list[list[str]]:
    """Splits the text roughly into commands, and drops the assignments in front of each."""
    commands: list[list[str]] = []
    with contextlib.suppress(ValueError):
        for line in text.split("\n"):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            commands.append([])
            for word in lexer:
                if word and not word.strip("();|&"):
                    commands.append([])
                elif commands[-1] or not (_ASSIGNMENT.match(word) or word in ("exec", "nohup", "time")):
                    commands[-1].append(word)
    return list(filter(None, commands))
