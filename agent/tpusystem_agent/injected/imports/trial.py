"""Hands a program the imports that were done ahead of it, one by one as it reaches them.

Until it has reached them all, in their order and under their conditions, the program is on trial. It has had
no side effect and nobody has seen its output, so the agent can kill it and start it over.
"""

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple, NoReturn

from tpusystem_agent.injected.imports.observing import settings
from tpusystem_agent.injected.imports.observing.namespaces import MISSING, Binding, namespace_of
from tpusystem_agent.injected.imports.observing.observed_import import ObservedImport


class PrimedImport(NamedTuple):
    seen: ObservedImport
    origin: str | None
    output: tuple[bytes, bytes]
    """What it wrote to the standard output and error."""


class Trial:
    def __init__(
        self,
        imports: Sequence[PrimedImport],
        first_settings: settings.Settings,
        on_pass: Callable[[], None],
        on_fail: Callable[[str], NoReturn],
    ) -> None:
        """Hides the imports, and puts back what they changed."""
        self._waiting = [(one, [*one.seen.bindings, *_in_parents(one.seen)]) for one in imports]
        self._on_pass, self._on_fail = on_pass, on_fail
        earliest: dict[str, settings.Setting] = {}
        for one in reversed(imports):
            earliest |= {**one.seen.settings_after, **one.seen.settings_before}
        earliest |= first_settings
        for name in settings.changed(earliest, settings.now()):
            earliest[name].restore()
        for _, bindings in reversed(self._waiting):
            for binding in reversed(bindings):
                binding.bind(binding.old)

    def next_import(self, spec: ModuleSpec) -> ObservedImport | None:
        """What was seen when the module was imported ahead. None once the trial is passed."""
        if not self._waiting:
            return None
        primed = self._waiting[0][0]
        if spec.name != primed.seen.name:
            self._on_fail(f"the program imports {spec.name} where {primed.seen.name} was primed")
        if spec.origin != primed.origin:
            self._on_fail(f"the program's {spec.name} is {spec.origin}, and another was primed")
        if difference := _difference(primed.seen):
            self._on_fail(f"{spec.name} was primed with {difference}")
        return primed.seen

    def reveal(self) -> Any:
        """Changes all that the next import would, and returns its module."""
        (seen, _, output), bindings = self._waiting.pop(0)
        for binding in bindings:
            binding.bind(binding.new)
        for name in seen.changed_settings:
            seen.settings_after[name].restore()
        seen.variables.repeat_writes()
        front, end = seen.added_to_the_path
        sys.path[:] = [*front, *sys.path, *end]
        write_output(output)
        if not self._waiting:
            self._on_pass()
        return sys.modules[seen.name]

    def fail_unless_passed(self, reason: str) -> None:
        if self._waiting:
            self._on_fail(f"{reason}, and {self._waiting[0][0].seen.name} was primed")


def write_output(output: tuple[bytes, bytes]) -> None:
    for descriptor, data in enumerate(output, 1):
        while data:
            data = data[os.write(descriptor, data) :]


def _difference(seen: ObservedImport) -> str | None:
    if names := seen.variables.differing_from(dict(os.environ)):
        return f"another value of {', '.join(names[:5])}"
    if path := seen.files.changed():
        return f"another {path}, or without it"
    for name in settings.changed(seen.settings_before, settings.now()):
        if settings.matters_to_any_import(name) or name in seen.changed_settings:
            return f"another value of {name}"
    return None


def _in_parents(seen: ObservedImport) -> list[Binding]:
    """Python binds a submodule in its package, where `from package import submodule` would find it."""
    bindings = []
    for name, module in seen.modules.items():
        parent, _, child = name.rpartition(".")
        namespace = namespace_of(sys.modules.get(parent))
        if parent not in seen.modules and namespace.get(child) is module:
            bindings.append(Binding(parent, namespace, child, MISSING, module))
    return bindings
