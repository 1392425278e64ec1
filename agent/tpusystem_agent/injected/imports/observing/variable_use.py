"""Which environment variables an import reads and sets."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tpusystem_agent.injected.imports.observing import audit
from tpusystem_agent.ipc.environment import Values, changes_between

# The C library, BLAS, OpenMP, Arrow, XLA's logging, TensorFlow and gRPC read these as they are loaded.
READ_BY_COMPILED_CODE = (
    *("OMP_", "KMP_", "GOMP_", "OPENBLAS_", "GOTO_", "BLIS_", "MKL_", "NPY_", "MALLOC_", "LC_"),
    *("ARROW_", "GLOG_", "TF_CPP_", "TF_ENABLE_", "GRPC_"),
)
# It copies all variables as it is imported, but only for the requests of a WSGI server.
_COPIES_FOR_NOTHING = "wsgiref.handlers"

REPEATABLE: dict[tuple[str, object], Callable[[], None]] = {}
"""By a module and a variable: a function that does again what the module does with it as it is imported."""


def set_variables(values: Values) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class _ScannedName(str):
    """Most packages that go through all variables keep only those with a prefix of their own."""

    asked: set[str]

    def startswith(self, prefix: Any, /, *bounds: Any) -> bool:
        self.asked.update([""] if bounds else [prefix] if isinstance(prefix, str) else prefix)
        return super().startswith(prefix, *bounds)


class VariableUse:
    def __init__(self) -> None:
        self.before = dict(os.environ)
        self.after = self.before
        self._read: set[str] = set()
        self._prefixes: set[str] = set()
        """Any variable that begins with one of these may have been read."""
        self._written: set[str] = set()
        self._scans: list[list[_ScannedName]] = []
        self._repeats: set[Callable[[], None]] = set()

    def read_among(self, names: Iterable[str]) -> list[str]:
        prefixes = tuple(self._prefixes)
        return sorted(name for name in names if name in self._read or name.startswith(prefixes))

    def differing_from(self, values: Values) -> list[str]:
        """Those for which the import would have found something else in `values`."""
        return self.read_among(changes_between(self.before, values))

    def note_compiled_code(self, package: str) -> None:
        """Nothing shows which variables it reads."""
        self._prefixes.update(READ_BY_COMPILED_CODE, [f"{package.upper()}_"])

    def repeat_writes(self) -> None:
        set_variables({name: self.after.get(name) for name in self._written})
        for repeat in self._repeats:
            repeat()

    @contextmanager
    def watching(self) -> Iterator[None]:
        plain: Any = type(os.environ)
        use = self

        class Watched(plain):  # type: ignore[misc]
            def __getitem__(self, name: Any) -> Any:
                if not isinstance(name, _ScannedName) and use._counts(name):
                    use._read.update({os.fsdecode(name)} - use._written)
                return super().__getitem__(name)

            def __setitem__(self, name: Any, value: Any) -> None:
                super().__setitem__(name, value)
                if use._counts(name):
                    use._written.add(os.fsdecode(name))

            def __delitem__(self, name: Any) -> None:
                super().__delitem__(name)
                use._written.add(os.fsdecode(name))

            def __iter__(self) -> Iterator[Any]:
                return iter(use._scan(list(super().__iter__()), are_text=self is os.environ))

        os.environ.__class__ = os.environb.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = os.environb.__class__ = plain
            self.after = dict(os.environ)
            for names in self._scans:
                is_filtered = all(name.asked for name in names)
                self._prefixes.update(*([name.asked for name in names] if is_filtered else [[""]]))
            self._scans.clear()

    def _counts(self, name: object) -> bool:
        frame = audit.caller()
        if not isinstance(name, str | bytes):
            return False
        if repeat := REPEATABLE.get((audit.module_of(frame), name)):
            self._repeats.add(repeat)
        return not (repeat or audit.is_our_hook(frame))

    def _scan(self, names: list[Any], are_text: bool) -> list[Any]:
        if not are_text:
            self._prefixes.add("")
            return names
        scanned = list(map(_ScannedName, names))
        for name in scanned:
            name.asked = set()
        if audit.module_of(audit.caller()) != _COPIES_FOR_NOTHING:
            self._scans.append(scanned)
        return scanned
