"""Unpickles a client's function, with the client's own cloudpickle, on any version of Python."""

import io
import pickle
import sys
from collections.abc import Callable
from functools import cache
from types import CodeType, ModuleType
from typing import Any

from tpusystem.remote import code_objects
from tpusystem.remote.packets import CLOUDPICKLE
from tpusystem_agent.session.interpreter.errors import UsageError, remember_source

_has_the_clients_bytecode = False


def load(payload: bytes) -> Callable[[], Any]:
    global _has_the_clients_bytecode
    library, version, sources, pickled = pickle.loads(payload)
    _has_the_clients_bytecode = version == sys.version_info[:2]
    if library and CLOUDPICKLE not in sys.modules:
        module = sys.modules[CLOUDPICKLE] = ModuleType(CLOUDPICKLE)
        exec(compile(library, __file__, "exec", dont_inherit=True), vars(module))
    for name, source in sources.items():
        remember_source(name, source)
    try:
        function, arguments, options = _Unpickler(pickled, sources).load()
    except (ImportError, AttributeError) as error:
        raise UsageError(
            f"The function or its arguments need something that the workers lack: {error}. "
            "Send your own modules with sync(), and install packages with `requirements`."
        ) from None
    return lambda: function(*arguments, **options)


def pickler_class() -> type[pickle.Pickler]:
    """cloudpickle can send back an instance of a class that it brought."""
    return sys.modules[CLOUDPICKLE].Pickler if _has_the_clients_bytecode else pickle.Pickler


def forget_classes(is_outdated: Callable[[type], bool]) -> None:
    """cloudpickle builds a class only once, so one that is sent again would keep its old base."""
    if CLOUDPICKLE in sys.modules:
        known = sys.modules[CLOUDPICKLE]._DYNAMIC_CLASS_TRACKER_BY_ID
        for key in [key for key, kind in known.items() if is_outdated(kind)]:
            del known[key]


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, sources: dict[str, str]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._compiled = cache(lambda name: compile(sources[name], name, "exec", dont_inherit=True))

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(CLOUDPICKLE if module.partition(".")[0] == "cloudpickle" else module, name)

    def persistent_load(self, wanted: Any) -> CodeType:
        """Bytecode of another version of Python comes as its place in the source."""
        filename, *place = wanted
        try:
            found = code_objects.at(self._compiled(filename), place)
        except SyntaxError as error:
            found, why = [], f"its source is no valid Python there ({error})"
        else:
            why = "that compiles it differently"
        if len(found) != 1:
            raise UsageError(
                f"{place[0]} cannot be sent to Python {sys.version_info[0]}.{sys.version_info[1]}, which the "
                f"workers have, because {why}. Use the same version here, or define it with execute()."
            )
        return found[0]
