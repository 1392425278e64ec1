"""Shows a listener every import, also of a module that is loaded already, which no finder hears of."""

import builtins
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

Listener = Callable[[str], None]
"""Is given the name of a module before it is imported, and of each item taken from it, which may be one."""

_listener: Listener
_known: set[object] = set()
_is_installed = False


def listen(listener: Listener) -> None:
    """Replaces the last listener. The hook itself stays, because packages keep references to it."""
    global _listener, _is_installed
    _listener = listener
    _known.clear()
    if not _is_installed:
        _is_installed = True
        builtins.__import__ = _heard(builtins.__import__, _in_a_statement)
        importlib.import_module = _heard(importlib.import_module, _in_a_call)


def _heard(do_import: Callable[..., Any], describe: Callable[..., tuple[str, Any, tuple[Any, ...]]]) -> Any:
    def heard(*arguments: Any, **options: Any) -> Any:
        # Libraries import inside functions that run millions of times.
        if (key := describe(*arguments, **options)) not in _known:
            for name in _names(*key):
                _listener(name)
            _known.add(key)
        try:
            return do_import(*arguments, **options)
        except BaseException as error:
            # A traceback should read as it does without us.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    # Warnings skip the import system's frames, which they know by this name.
    heard.__code__ = heard.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    return heard


def _in_a_statement(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> tuple[str, Any, tuple[Any, ...]]:
    if level > 0:
        return "." * level + name, (globals or {}).get("__package__"), tuple(fromlist or ())
    return name, None, tuple(fromlist) if fromlist else ()


def _in_a_call(name: str, package: str | None = None) -> tuple[str, Any, tuple[Any, ...]]:
    return name, package, ()


def _names(name: str, package: str | None, taken: tuple[Any, ...]) -> list[str]:
    try:
        parts = importlib.util.resolve_name(name, package).split(".")
    except (AttributeError, ImportError):
        # The import itself will say what is wrong.
        return []
    modules = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    return [*modules, *(f"{modules[-1]}.{item}" for item in taken)]
