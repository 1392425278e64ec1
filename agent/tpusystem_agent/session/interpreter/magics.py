"""What `!` and `%` lines call once the client has made Python of them. The image needs no IPython."""

import contextlib
import itertools
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from tpusystem.model.errors import listed
from tpusystem_agent.session.interpreter import introspection
from tpusystem_agent.session.interpreter.errors import UsageError
from tpusystem_agent.session.interpreter.packages import Packages

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\$\$|(?<!\$)\{([^{}]+)\}|\$([A-Za-z_]\w*)")


class Magics:
    def __init__(self, names: dict[str, Any], packages: Packages, run: Callable[[str, str], Any]) -> None:
        self._names = names
        self._packages = packages
        self._run = run
        self._timed = itertools.count(1)
        self._for_lines: dict[str, Callable[[str], Any]] = {
            "pip": lambda line: self._checked(f"pip {self._expand(line)}", "pip"),
            "env": self._env,
            "cd": lambda line: os.chdir(Path(*shlex.split(self._expand(line)) or "~").expanduser()),
            "pwd": lambda _: str(Path.cwd()),
            "time": self._time,
            "matplotlib": lambda _: None,
            "pinfo": lambda line: self._help(line, detailed=False),
            "pinfo2": lambda line: self._help(line, detailed=True),
        }
        self._for_cells: dict[str, Callable[[str, str], Any]] = {
            "bash": lambda _, cell: self._checked(shlex.join(["bash", "-c", cell]), "bash"),
            "time": lambda _, cell: self._time(cell),
            "writefile": self._write_file,
        }

    def system(self, command: str) -> None:
        self._names["_exit_code"] = self._shell(self._expand(command))[0]

    def getoutput(self, command: str) -> list[str]:
        return self._shell(self._expand(command), subprocess.PIPE)[1].splitlines()

    def run_line_magic(self, name: str, line: str) -> Any:
        if name not in self._for_lines:
            raise self._unknown(f"%{name}")
        return self._for_lines[name](line)

    def run_cell_magic(self, name: str, line: str, cell: str) -> Any:
        if name not in self._for_cells:
            raise self._unknown(f"%%{name}")
        return self._for_cells[name](line, cell)

    def _unknown(self, magic: str) -> UsageError:
        known = [f"%{name}" for name in self._for_lines if "pinfo" not in name]
        known += [f"%%{name}" for name in self._for_cells]
        return UsageError(f"A session has no {magic}. It has {listed(known, 'and', limit=len(known))}.")

    def _shell(self, command: str, stdout: int | None = None) -> tuple[int, str]:
        variables = self._packages.variables()
        with subprocess.Popen(
            command, shell=True, env=variables, stdout=stdout, errors="replace", start_new_session=True
        ) as process:
            try:
                printed = process.communicate()[0]
            except KeyboardInterrupt:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise
        self._packages.notice_changes()
        return process.returncode, printed

    def _checked(self, command: str, name: str) -> None:
        if code := self._shell(command)[0]:
            raise UsageError(f"{name} exited with code {code}.")

    def _expand(self, line: str) -> str:
        """`{expression}` and `$name`. As in IPython, a line with one that fails is left to the shell."""

        def value(match: re.Match[str]) -> str:
            expression = match[1] or match[2]
            return str(eval(expression, self._names)) if expression else match[0][0]

        try:
            return _PLACEHOLDER.sub(value, line)
        except Exception:
            return line

    def _env(self, line: str) -> Any:
        name, *value = re.split(r"\s*=\s*|\s+", self._expand(line).strip(), maxsplit=1)
        if not value:
            return os.environ[name] if name else dict(os.environ)
        os.environ[name] = value[0]
        return None

    def _time(self, code: str) -> Any:
        started = time.perf_counter()
        value = self._run(code, f"<timed {next(self._timed)}>")
        # No two hosts take exactly as long, so each would have a line.
        if jax.process_index() == 0:
            print(f"Wall time: {time.perf_counter() - started:.3g} s")
        return value

    def _help(self, name: str, detailed: bool) -> None:
        if jax.process_index() == 0:
            print(introspection.describe(self._names, name.strip(), detailed) or f"{name} is not defined.")

    def _write_file(self, line: str, cell: str) -> None:
        *flags, name = shlex.split(self._expand(line)) or [""]
        if not name or flags not in ([], ["-a"], ["--append"]):
            raise UsageError("Write %%writefile [-a] FILE.")
        with Path(name).expanduser().open("a" if flags else "w", encoding="utf-8") as file:
            file.write(cell)
