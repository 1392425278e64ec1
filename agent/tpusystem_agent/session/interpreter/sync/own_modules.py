"""The imported modules whose files are in the session's folder, and which of them an edit affects."""

import inspect
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tpusystem_agent.injected.imports.observing.namespaces import namespace_of
from tpusystem_agent.session.interpreter.sync.imports import Uses, uses_of, with_parents


class OwnModules:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._roots = f"{folder}/", f"{folder.resolve()}/"
        self.files = {
            name: path
            for name, module in list(sys.modules.items())
            if module is not sys.modules["__main__"]
            if (path := self.within(namespace_of(module).get("__file__")))
        }
        self._namespace_packages = {
            name
            for name, module in list(sys.modules.items())
            if "__path__" in (names := namespace_of(module)) and not names.get("__file__")
            if any(map(self.within, getattr(names["__path__"], "_path", ())))
        }
        self.names = self.files.keys() | self._namespace_packages

    def within(self, file: object) -> Path | None:
        """The file under the folder's usual name. An environment in the folder is not the user's code."""
        if not isinstance(file, str):
            return None
        path = f"{os.path.abspath(file)}/"  # noqa: PTH100 - resolving would read the disk for each module
        root = next((root for root in self._roots if path.startswith(root)), None)
        return self._folder / path[len(root) :] if root and "/site-packages/" not in path else None

    def edited_by(self, changed: Collection[Path]) -> set[str]:
        """Also new ones, which a module may have tried to import, and those that name a data file."""
        edited = {name for name, path in self.files.items() if path in changed}
        edited |= {name for path in changed for name in self._names_for(path)}
        data = {path.name for path in changed if path.suffix != ".py"}
        return edited | {name for name in self.files if data and data & self._uses(name).file_names}

    def with_importers(self, modules: set[str], seen: Mapping[str, Collection[str]]) -> set[str]:
        """A package's submodules go with it, because importing them is what makes them its attributes."""
        found, news = set(modules), set(modules)
        uses = {name: self._uses(name) for name in self.names - found} if modules else {}
        while news:
            loaded = news & self.names
            news = {
                name
                for name in self.names - found
                if any(map(uses[name].includes, news)) or not loaded.isdisjoint(with_parents(name))
            }
            news |= {importer for name in loaded for importer in seen.get(name, ())} & self.names - found
            found |= news
        return found & self.names

    def _names_for(self, path: Path) -> Iterator[str]:
        name = inspect.getmodulename(path) or (
            path.name if path.name.isidentifier() and not path.exists() else ""
        )
        module = path.parent if name == "__init__" else path.with_name(name) if name else None
        for root in filter(None, map(self.within, sys.path)):
            if module and root in module.parents:
                yield ".".join(module.relative_to(root).parts)

    def _uses(self, name: str) -> Uses:
        path = self.files.get(name)
        if not (path and path.suffix == ".py" and path.is_file()):
            return Uses()
        return uses_of(path.read_bytes(), namespace_of(sys.modules[name]).get("__package__") or "")
