"""`%load_ext tpusystem`: cells of a local notebook that run in a session."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from tpusystem.client.errors import ClusterError
from tpusystem.client.session.listener import Display
from tpusystem.client.session.session import Session
from tpusystem.model.errors import InvalidSpec
from tpusystem.notebook import commands, syntax
from tpusystem.notebook.listener import NotebookListener
from tpusystem.notebook.settings import NotebookSettings


class _Shell(NotebookListener):
    def __init__(self, shell: Any) -> None:
        super().__init__()
        self._publisher = shell.display_pub

    def publish(self, display: Display) -> None:
        transient = {"display_id": display.display_id} if display.display_id else None
        self._publisher.publish(display.data, display.metadata, transient=transient, update=display.is_update)

    def clear(self, wait: bool) -> None:
        self._publisher.clear_output(wait)


@magics_class
class SessionMagics(Magics):
    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._shell = shell
        self._listener = _Shell(shell)
        self._sessions: dict[str, Session] = {}
        self._last: str | None = None

    @magic_arguments(name="%tpu")
    @argument("system", nargs="?", help="By default, the one that was named last.")
    @argument("-n", "--namespace", help="By default, the context's. It counts when the session is opened.")
    @argument(
        "--push", nargs="+", default=[], metavar="NAME", help="Copy these variables to every host first."
    )
    @argument("--pull", nargs="+", default=[], metavar="NAME", help="Copy these from process 0 afterwards.")
    @argument(
        "--allow-pickle",
        action="store_true",
        help="Let this cell pull any object. Whoever can run on the system can then run code here.",
    )
    @cell_magic("tpu")  # type: ignore[arg-type]
    def run_cell(self, line: str, cell: str) -> None:
        """Run the cell on every host of a TPUSystem. Variables stay there between cells."""
        given = parse_argstring(self.run_cell, line)
        if unknown := [name for name in given.push if name not in self._shell.user_ns]:
            raise UsageError(f"There is no variable {unknown[0]} here to push.")
        with _without_our_frames():
            session = self._session(given.system, given.namespace)
            session.allow_pickle = given.allow_pickle
            if given.push:
                values = {name: self._shell.user_ns[name] for name in given.push}
                session.call(exec, _PUSH, {"values": values})
            syntax.run_cell(
                session, commands.carry_out_leading(session, cell), self._shell.execution_count - 1
            )
            if given.pull:
                pulled = session.call(eval, _PULL, {"names": given.pull})
                # Only the requested names are taken, so the hosts cannot replace our other variables.
                self._shell.user_ns.update({name: pulled[name] for name in given.pull})

    @magic_arguments(name="tpu")
    @argument("action", choices=[*commands.COMMANDS, "close"])
    @argument("system", nargs="?", help="By default, the one that was named last.")
    @line_magic("tpu")  # type: ignore[arg-type]
    def manage(self, line: str) -> None:
        """Send edited files to a session, restart it, or close it and so free the system."""
        given = parse_argstring(self.manage, line)
        with _without_our_frames():
            if given.action != "close":
                commands.COMMANDS[given.action](self._session(given.system, None))
            elif session := self._sessions.pop(given.system or self._last or "", None):
                session.close()

    def _session(self, system: str | None, namespace: str | None) -> Session:
        if not (system := system or self._last):
            raise UsageError("Name the system the first time, as in: %%tpu demo")
        self._listener.begin_cell()
        if system not in self._sessions:
            session = NotebookSettings(system, namespace).session(self._listener)
            session.open()
            self._sessions[system] = session
        self._last = system
        return self._sessions[system]


_PUSH = "vars(__import__('__main__')).update(values)"
_PULL = "{name: getattr(__import__('__main__'), name) for name in names}"


@contextmanager
def _without_our_frames() -> Iterator[None]:
    try:
        yield
    except (ClusterError, InvalidSpec, KeyboardInterrupt) as error:
        lines = str(error).splitlines() or [type(error).__name__]
        error._render_traceback_ = lambda: lines  # type: ignore[union-attr]
        raise


def load_ipython_extension(shell: Any) -> None:
    shell.register_magics(SessionMagics(shell))
