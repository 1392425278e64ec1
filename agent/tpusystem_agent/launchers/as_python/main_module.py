"""Makes a file or a module this interpreter's `__main__`, in the steps that `python` itself takes.

`runpy.run_path` and `run_module` put the old `__main__` and `sys.argv[0]` back when the code returns,
while threads and exit handlers still need the new ones.
"""

import builtins
import marshal
import os
import pkgutil
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import TracebackType

from tpusystem.model.commands import PythonCommand

_PYC_HEADER_BYTES = 16
_CANNOT_OPEN = 2


def first_on_path(command: PythonCommand) -> list[str]:
    """What `python` would put at the front of `sys.path`."""
    if _is_folder_or_zip(command):
        return [_absolute(command.target)]
    if getattr(sys.flags, "safe_path", False):
        return []
    return [str(Path.cwd() if command.is_module else Path(os.path.realpath(command.target)).parent)]


def run(command: PythonCommand) -> None:
    """An exception is left to the interpreter, which alone knows all that it means for the exit."""
    # The same module object, because multiprocessing may already know it by a second name.
    main = vars(sys.modules["__main__"])
    main.clear()
    main.update(__name__="__main__", __doc__=None, __package__=None, __loader__=BuiltinImporter)
    main.update(__spec__=None)
    if sys.version_info < (3, 14):
        main.update(__annotations__={})
    main.update(__builtins__=builtins)
    sys.argv[:] = ["-m" if command.is_module else command.target, *command.arguments]
    try:
        if command.is_module or _is_folder_or_zip(command):
            # The interpreter too imports it only now, and calls this private function by its name.
            import runpy

            name = command.target if command.is_module else "__main__"
            runpy._run_module_as_main(name, alter_argv=command.is_module)  # type: ignore[attr-defined]
        else:
            _run_file(_absolute(command.target), main)
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error.__traceback__)
        raise


def _run_file(path: str, main: dict[str, object]) -> None:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        reason = f"[Errno {error.errno}] {error.strerror}"
        print(f"{sys.orig_argv[0]}: can't open file {path!r}: {reason}", file=sys.stderr)
        sys.exit(_CANNOT_OPEN)
    is_compiled = path.endswith(".pyc")
    loader = SourcelessFileLoader if is_compiled else SourceFileLoader
    main.update(__file__=path, __loader__=loader("__main__", path))
    if sys.version_info < (3, 15):
        main.update(__cached__=None)
    if is_compiled:
        exec(marshal.loads(content[_PYC_HEADER_BYTES:]), main)
    else:
        exec(compile(content, path, "exec", dont_inherit=True), main)


def _hide_our_frames(trace: TracebackType | None) -> None:
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = show
        show(kind, error.with_traceback(trace), trace)

    sys.excepthook = excepthook


def _is_folder_or_zip(command: PythonCommand) -> bool:
    return not command.is_module and pkgutil.get_importer(_absolute(command.target)) is not None


def _absolute(target: str) -> str:
    """The path is not normalized, just as in `python`'s own `__file__`."""
    return os.path.join(Path.cwd(), target)  # noqa: PTH118
