"""Pickles a function and its arguments for the hosts, whose Python may be of another version."""

import ast
import functools
import inspect
import io
import linecache
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from tpusystem.client.session.errors import SessionError
from tpusystem.remote import code_objects


def dump(
    call: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]],
    python: tuple[int, ...],
    with_cloudpickle: bool,
    is_there: Callable[[Path], bool],
) -> bytes:
    """`is_there` says whether the hosts have a file of the user's."""
    pickler = _Pickler(file := io.BytesIO(), python)
    try:
        with _own_module_by_value(call[0], is_there):
            pickler.dump(call)
    except (pickle.PicklingError, TypeError) as error:
        raise SessionError(
            f"The function, or something that it uses or is given, cannot be pickled: {error}."
        ) from None
    library = inspect.getsource(cloudpickle.cloudpickle) if with_cloudpickle else ""
    return pickle.dumps((library, sys.version_info[:2], pickler.sources, file.getvalue()), protocol=5)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, python: tuple[int, ...]) -> None:
        super().__init__(file, protocol=5)
        self.sources: dict[str, str] = {}
        """The hosts need the sources for tracebacks, and to compile them with another version of Python."""
        self._python = python

    def persistent_id(self, value: Any) -> list[object] | None:
        if not isinstance(value, CodeType):
            return None
        name = value.co_filename
        if name not in self.sources and (source := "".join(linecache.getlines(name))):
            self.sources[name] = source
        if self._python == sys.version_info[:2]:
            return None
        if why := _why_not_from_source(value, self.sources.get(name)):
            here, there = (".".join(map(str, one[:2])) for one in (sys.version_info, self._python))
            raise SessionError(
                f"{value.co_qualname} cannot be sent from Python {here} to the workers' {there}, because "
                f"{why}. Use Python {there} here, or define it with execute() or in a file for sync()."
            )
        return [name, *code_objects.place_of(value)]


def _why_not_from_source(code: CodeType, source: str | None) -> str | None:
    if source is None:
        return "it has no source file"
    place = code_objects.place_of(code)
    found = [code_objects.at(module, place) for module in _compiled(source, code.co_filename)]
    if found and len(found[0]) > 1:
        return "its line has another one like it"
    return None if any(code in codes for codes in found) else "it is not what its source now compiles to"


@functools.lru_cache(8)
def _compiled(source: str, name: str) -> list[CodeType]:
    """Compiles the source whole, and also statement by statement as IPython does. The bytecode differs."""
    try:
        module = ast.parse(source)
        parts = [module, *(ast.Module([statement], []) for statement in module.body)]
        return [compile(part, name, "exec", dont_inherit=True) for part in parts]
    except SyntaxError:
        return []


@contextmanager
def _own_module_by_value(function: Any, is_there: Callable[[Path], bool]) -> Iterator[None]:
    """Pickles the function's module by value if it is a script or a test that the hosts cannot import."""
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    registered = cloudpickle.list_registry_pickle_by_value()
    if not (module and file) or module.__name__ in registered or _is_installed(file) or is_there(Path(file)):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _is_installed(file: str) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return in_packages or Path(file).is_relative_to(sysconfig.get_path("stdlib"))
