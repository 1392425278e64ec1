"""The namespace that outlasts cells, and each kind of work that is done in it."""

import ast
import io
import sys
import tokenize
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from tpusystem.remote.packets import Packet, Work
from tpusystem_agent.session.interpreter import display, errors, functions, introspection
from tpusystem_agent.session.interpreter.magics import Magics
from tpusystem_agent.session.interpreter.packages import Packages
from tpusystem_agent.session.interpreter.results import Result
from tpusystem_agent.session.interpreter.sync import files as synced_files
from tpusystem_agent.session.interpreter.sync.reloader import Reloader

_NOT_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE, tokenize.ENDMARKER, tokenize.DEDENT)


class Interpreter:
    def __init__(
        self, process: int, files: Path, packages: Packages, publish: Callable[[Packet], None]
    ) -> None:
        self._process = process
        self._files = files
        self._cells = 0
        # Under this name, what cells define can be pickled.
        self._replaced, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        self._names = vars(sys.modules["__main__"])
        self._reloader = Reloader(files, self._names)
        sys.argv = [""]
        magics = Magics(self._names, packages, self._run)
        self._names["get_ipython"] = lambda: magics
        display.install(publish if process == 0 else None)

    def carry_out(self, request: Packet) -> Result | None:
        work, as_data = Work(request["work"]), request.fields.get("as_data", False)
        if work is Work.SYNC:
            self._reloader.reload(synced_files.write(self._files, request.payload, request["removed"]))
            return None
        if work is Work.CALL:
            call = functions.load(request.payload)
            return Result(call(), as_data, is_wanted=self._process == 0)
        code = request.payload.decode(errors="surrogatepass")
        if work in (Work.COMPLETE, Work.INSPECT):
            ask = introspection.complete if work is Work.COMPLETE else introspection.describe
            return None if self._process else Result(ask(self._names, code, request["detailed"]), as_data)
        self._cells += 1
        name = f"<cell {request.fields.get('cell', self._cells)}>"
        if work is Work.EVALUATE:
            return Result(self._run(code, name), as_data)
        if work is Work.CELL:
            self._run_and_show(code, name)
        else:
            self._run(code, name)
        return None

    def _run_and_show(self, code: str, name: str) -> None:
        try:
            if (value := self._run(code, name)) is not None and not _ends_with_a_semicolon(code):
                self._names["_"] = value
                display.show_result(value)
        finally:
            display.show_open_figures()

    def _run(self, code: str, name: str) -> Any:
        """Returns the value of the last statement, if that is an expression."""
        errors.remember_source(name, code)
        module: Any = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        last = module.body.pop().value if module.body and isinstance(module.body[-1], ast.Expr) else None
        try:
            exec(compile(module, name, "exec", dont_inherit=True), self._names)
        finally:
            self._reloader.note_cell(module)
        return last and eval(compile(ast.Expression(last), name, "eval", dont_inherit=True), self._names)


def _ends_with_a_semicolon(code: str) -> bool:
    tokens = tokenize.generate_tokens(io.StringIO(code, newline=None).readline)
    return [token.string for token in tokens if token.type not in _NOT_CODE][-1:] == [";"]
