"""A session at a terminal's `>>>`."""

import code
import codeop
import re
import sys
from contextlib import suppress

from tpusystem import platforms
from tpusystem.client.errors import ClusterError
from tpusystem.client.session.listener import Display, Listener
from tpusystem.client.session.session import Session
from tpusystem.model.errors import InvalidSpec
from tpusystem.notebook import commands
from tpusystem_cli.console import terminal

_ESCAPE = re.compile(r"(?:!(?P<command>.+)|%(?P<magic>\w+) *(?P<rest>.*)|(?P<name>[\w.]+)(?P<marks>\?\??))")
_LEAVING = ("exit", "exit()", "quit", "quit()")


class TerminalListener(Listener):
    def display(self, display: Display) -> None:
        super().display(display)
        if "image/png" in display.data:
            terminal.note("A terminal shows no pictures. Save it, and fetch it with `kubectl tpu cp`.")

    def waiting(self, message: str) -> None:
        terminal.note(terminal.one_line(message))

    def notice(self, message: str) -> None:
        terminal.note(message)

    def state_lost(self, message: str) -> None:
        terminal.warn(message)


class Prompt(code.InteractiveConsole):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._matches: list[str] = []

    def interact(self, banner: str | None = None, exitmsg: str | None = None) -> None:
        self._session.open()
        self._enable_completion()
        end_of_input = "Ctrl-Z and Enter" if platforms.WINDOWS else "Ctrl-D"
        super().interact(f"Each line runs on every host. {end_of_input} frees the system.", "")

    def _enable_completion(self) -> None:
        if sys.platform == "win32" or platforms.WINDOWS:
            return
        import readline

        readline.set_completer(
            lambda _, number: self._complete(readline.get_line_buffer()[: readline.get_endidx()], number)
        )
        readline.set_completer_delims("".join(c for c in map(chr, range(1, 128)) if not re.match(r"\w", c)))
        readline.parse_and_bind(
            "bind ^I rl_complete" if "libedit" in str(readline.__doc__) else "tab: complete"
        )

    def runsource(self, source: str, filename: str = "", symbol: str = "") -> bool:
        """Returns whether more lines are needed."""
        if source.strip() in _LEAVING:
            raise SystemExit
        # The hosts' Python may know syntax that this one does not, so it is they who report errors.
        with suppress(SyntaxError, ValueError, OverflowError):
            if codeop.compile_command(source) is None:
                return True
        try:
            if (rest := commands.carry_out_leading(self._session, source)).strip():
                self._session.run_cell(_as_python(rest))
        except (ClusterError, InvalidSpec, KeyboardInterrupt) as error:
            terminal.note(str(error).rstrip() or type(error).__name__)
        return False

    def _complete(self, before: str, number: int) -> str | None:
        if number == 0:
            self._matches = self._session.complete(before) if before.strip() else ["    "]
        return self._matches[number] if number < len(self._matches) else None


def _as_python(line: str) -> str:
    if not (match := _ESCAPE.fullmatch(line.strip())):
        return line
    if match["command"]:
        return f"get_ipython().system({match['command']!r})"
    name = match["magic"] or ("pinfo2" if match["marks"] == "??" else "pinfo")
    return f"get_ipython().run_line_magic({name!r}, {match['rest'] or match['name'] or ''!r})"
