"""A Jupyter kernel whose cells run in a session. Its first argument is its settings, in JSON."""

import json
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.tokenutil import token_at_cursor

from tpusystem.client.errors import ClusterError
from tpusystem.client.session.errors import RemoteError
from tpusystem.client.session.listener import Display
from tpusystem.client.session.session import Session
from tpusystem.model.errors import InvalidSpec
from tpusystem.notebook import commands, syntax
from tpusystem.notebook.listener import NotebookListener
from tpusystem.notebook.settings import NotebookSettings

Reply = dict[str, Any]


class _Frontend(NotebookListener):
    def __init__(self, send: Callable[[str, Reply], None], execution_count: Callable[[], int]) -> None:
        super().__init__()
        self._send = send
        self._execution_count = execution_count

    def publish(self, display: Display) -> None:
        content: Reply = {"data": display.data, "metadata": display.metadata}
        if display.is_result:
            self._send("execute_result", content | {"execution_count": self._execution_count()})
        else:
            content["transient"] = {"display_id": display.display_id} if display.display_id else {}
            self._send("update_display_data" if display.is_update else "display_data", content)

    def clear(self, wait: bool) -> None:
        self.flush()
        self._send("clear_output", {"wait": wait})


class SessionKernel(Kernel):
    implementation = "tpusystem"
    implementation_version = version("tpusystem")
    banner = "Each cell runs on every host of a TPUSystem."
    language_info = {  # noqa: RUF012
        "name": "python",
        "mimetype": "text/x-python",
        "file_extension": ".py",
        "pygments_lexer": "ipython3",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "nbconvert_exporter": "python",
    }
    settings: NotebookSettings

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._frontend = _Frontend(self._send, lambda: self.execution_count)
        self._slice: Session | None = None

    @property
    def kernel_info(self) -> Reply:
        """Offers no debugger or subshell, because those would run in this process and not on the hosts."""
        return dict(super().kernel_info, supported_features=[])

    def set_parent(self, ident: Any, parent: Any, channel: str = "shell") -> None:
        super().set_parent(ident, parent, channel)
        for stream in (sys.stdout, sys.stderr) if channel == "shell" else ():
            stream.set_parent(parent)  # type: ignore[union-attr]

    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Reply:
        # Editors probe a new kernel with silent code, which is no reason to take chips.
        if code.strip() and not silent:
            try:
                self._run(code)
            except (ClusterError, InvalidSpec, SyntaxError, KeyboardInterrupt) as error:
                self._frontend.flush()
                self._send("error", described := _describe(error))
                return {"status": "error", "execution_count": self.execution_count, **described}
        return {
            "status": "ok",
            "execution_count": self.execution_count,
            "payload": [],
            "user_expressions": {},
        }

    async def do_complete(self, code: str, cursor_pos: int) -> Reply:
        before, matches = code[:cursor_pos], []
        with suppress(ClusterError, KeyboardInterrupt):
            matches = self._slice.complete(before) if self._slice else []
        start = cursor_pos - len(syntax.last_word(before))
        return {
            "status": "ok",
            "matches": matches,
            "cursor_start": start,
            "cursor_end": cursor_pos,
            "metadata": {},
        }

    async def do_inspect(
        self, code: str, cursor_pos: int, detail_level: int = 0, *_: Any, **__: Any
    ) -> Reply:
        text = ""
        with suppress(ClusterError, KeyboardInterrupt):
            text = (
                self._slice.inspect(token_at_cursor(code, cursor_pos), detail_level > 0)
                if self._slice
                else ""
            )
        return {
            "status": "ok",
            "found": bool(text),
            "data": {"text/plain": text} if text else {},
            "metadata": {},
        }

    async def do_is_complete(self, code: str) -> Reply:
        status, indent = TransformerManager().check_complete(code)
        return {"status": status} | ({"indent": " " * (indent or 0)} if status == "incomplete" else {})

    async def do_shutdown(self, restart: bool) -> Reply:
        if self._slice:
            self._slice.close()
        return {"status": "ok", "restart": restart}

    def _run(self, code: str) -> None:
        self._frontend.begin_cell()
        self._slice = self._slice or self.settings.session(self._frontend)
        syntax.run_cell(self._slice, commands.carry_out_leading(self._slice, code), self.execution_count)

    def _send(self, kind: str, content: Reply) -> None:
        self.send_response(self.iopub_socket, kind, content)


def _describe(error: BaseException) -> Reply:
    name, text = type(error).__name__, str(error)
    if isinstance(error, RemoteError):
        return {
            "ename": error.raised[0].name,
            "evalue": error.raised[0].message,
            "traceback": text.splitlines(),
        }
    if isinstance(error, KeyboardInterrupt):
        return {"ename": name, "evalue": "", "traceback": text.splitlines() or [name]}
    return {"ename": name, "evalue": text.partition("\n")[0], "traceback": f"{name}: {text}".splitlines()}


def main() -> None:
    SessionKernel.settings = NotebookSettings(**json.loads(sys.argv[1]))
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    IPKernelApp.launch_instance(sys.argv[2:], kernel_class=SessionKernel)


if __name__ == "__main__":
    main()
