"""All that was seen of one import, with the imports that it set off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.machinery import ExtensionFileLoader
from typing import Any

from tpusystem_agent.injected.imports.observing import settings
from tpusystem_agent.injected.imports.observing.command_use import CommandUse
from tpusystem_agent.injected.imports.observing.file_use import FileUse, is_inside
from tpusystem_agent.injected.imports.observing.module_search import ModuleSearch
from tpusystem_agent.injected.imports.observing.namespaces import (
    MISSING,
    MODULES,
    Binding,
    Namespaces,
    namespace_of,
)
from tpusystem_agent.injected.imports.observing.variable_use import VariableUse


class ObservedImport:
    def __init__(self, name: str) -> None:
        self.name = name
        self.variables = VariableUse()
        self.files = FileUse()
        self.command = CommandUse()
        self.search = ModuleSearch()
        self.settings_before = self.settings_after = settings.now()
        self.path_before = self.path_after = list(sys.path)
        self.bindings: list[Binding] = []
        self.modules: dict[str, Any] = {}
        """Those that it loaded."""

    @contextmanager
    def watching(self, with_files: bool = True) -> Iterator[None]:
        """Watching files takes an audit hook, which stays in the process."""
        namespaces = Namespaces()
        files = self.files.watching() if with_files else nullcontext()
        with self.variables.watching(), self.search.watching(), self.command.watching(), files:
            yield
        self.settings_after, self.path_after = settings.now(), list(sys.path)
        self.bindings = list(namespaces.changes())
        loaded = (one for one in self.bindings if one.owner == MODULES and one.new is not MISSING)
        self.modules = {one.name: one.new for one in loaded}
        for name, module in self.modules.items():
            package, loader = name.partition(".")[0], namespace_of(module).get("__loader__")
            if isinstance(loader, ExtensionFileLoader) and package not in sys.stdlib_module_names:
                self.variables.note_compiled_code(package)

    @property
    def changed_settings(self) -> list[str]:
        return settings.changed(self.settings_before, self.settings_after)

    @property
    def added_to_the_path(self) -> tuple[list[str], list[str]]:
        """At its front, and at its end."""
        old = self.path_before
        first = next((at for at, entry in enumerate(self.path_after) if entry in old), 0)
        return self.path_after[:first], [entry for entry in self.path_after[first:] if entry not in old]

    def tie_to_the_run(self, files: str) -> str | None:
        """Why it cannot be done ahead of any run. Completes a sentence that begins with "it"."""
        # `multiprocessing` gives the main module a second name.
        loaded = (module for module in self.modules.values() if module is not sys.modules.get("__main__"))
        sources = (str(namespace_of(module).get("__file__")) for module in loaded)
        own = next((source for source in sources if is_inside(source, files)), self.files.of_the_run(files))
        if own:
            return f"uses the run's {own}"
        if self.command.is_read:
            return "reads the command line"
        front, end = self.added_to_the_path
        if [*front, *self.path_before, *end] != self.path_after:
            return "rearranges sys.path"
        return None
