"""Reads a dump of a process's threads, in `faulthandler`'s format, and keeps what concerns the user."""

import re
from dataclasses import dataclass

from tpusystem.model.records import TEXT_LIMIT

_THREAD = re.compile(r"^(Current thread|Thread|Stack) (?:0x[0-9a-f]+|\(most recent).*:\n", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\S+) in (.*)$', re.MULTILINE)
_TORN = re.compile(r"^  <(?:invalid|freed) frame>$", re.MULTILINE)
_OURS = re.compile(r"/tpusystem_agent/|/jax_plugins/simulated_chips\.py$")
_WARM_PROGRAM = "/tpusystem_agent/launchers/as_python/main_module.py"
_RUNTIME = "/tpusystem_agent/launchers/runtime/runtime.py"
_DUMPER = "/tpusystem_agent/injected/stack_dumps.py"
_STANDARD = re.compile(r"^<frozen |/lib(64)?/python3\.\d+t?/(?!site-packages/|dist-packages/)")
_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/]+)|/(tpusystem)/(?:program|model)/")


@dataclass(frozen=True)
class _Frame:
    text: str
    file: str
    line: str
    function: str

    @property
    def package(self) -> str | None:
        """The installed package that it is in."""
        found = _PACKAGE.search(self.file)
        return found[1] or found[2] if found else None


def is_torn(dump: str) -> bool:
    """A thread runs on while another dumps it. Python 3.15 stops at a frame that has gone meanwhile."""
    return bool(_TORN.search(dump))


def tidy(dump: str) -> str:
    """Puts the main thread first and drops threads' ids, so that workers in one place read the same."""
    threads = [frames for _, frames in _threads(dump)]
    if not threads:
        return ""
    *others, main = threads
    shown = {_text(_without_ours(frames)) for frames in others if not _is_ours(frames)}
    return "\n".join(
        [f"Main thread:\n{_text(_without_ours(main))}", *(f"Thread:\n{t}" for t in sorted(shown))]
    )


def place(dump: str) -> str | None:
    """The innermost line of the user's own code, in the thread that launches or else in the main one."""
    threads = [(is_current, frames) for is_current, frames in _threads(dump) if not _is_ours(frames)]
    own = {None, *(_entry_packages(_programs(threads[-1][1])) if threads else ())}
    for _, frames in [*(thread for thread in threads if thread[0]), *threads[-1:]]:
        if frame := next((frame for frame in _programs(frames) if frame.package in own), None):
            return f"{frame.function}, {frame.file.rpartition('/')[2]}:{frame.line}"[-TEXT_LIMIT:]
    return None


def _threads(dump: str) -> list[tuple[bool, list[_Frame]]]:
    parts = _THREAD.split(dump)
    threads = [
        (title == "Current thread", [_Frame(found[0], *found.groups()) for found in _FRAME.finditer(text)])
        for title, text in zip(parts[1::2], parts[2::2], strict=True)
    ]
    return [thread for thread in threads if thread[1]]


def _is_ours(frames: list[_Frame]) -> bool:
    """A thread that we or the sandbox started."""
    rest = [frame for frame in frames if not _STANDARD.search(frame.file)]
    is_warm = any(frame.file.endswith(_WARM_PROGRAM) for frame in rest)
    return bool(rest) and bool(_OURS.search(rest[-1].file)) and not is_warm


def _without_ours(frames: list[_Frame]) -> list[_Frame]:
    files = [frame.file for frame in frames]
    start = next((at for at, file in enumerate(files) if file.endswith(_WARM_PROGRAM)), None)
    if start is None and any(file.endswith(_RUNTIME) for file in files):
        # With no program in it, the runtime's own frames are all there is to see.
        return [frame for frame in frames if not frame.file.endswith(_DUMPER)]
    return [frame for frame in frames[:start] if not _OURS.search(frame.file)]


def _programs(frames: list[_Frame]) -> list[_Frame]:
    return [frame for frame in _without_ours(frames) if not _STANDARD.search(frame.file)]


def _entry_packages(main: list[_Frame]) -> list[str | None]:
    """A trainer may be installed like any library. Then it is what `python -m` or its console script runs."""
    if not main or main[-1].function != "<module>":
        return []
    is_script = main[-1].file.rpartition("/")[0].endswith("/bin")
    return [frame.package for frame in main[-2 if is_script else -1 :]]


def _text(frames: list[_Frame]) -> str:
    return "\n".join(frame.text for frame in frames)
