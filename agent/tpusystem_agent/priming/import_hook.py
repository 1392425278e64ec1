"""Shows a listener every import, also of a module that is loaded already, which no finder hears of."""

import builtins
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, Protocol


class Listener(Protocol):
    def before(self, names: Sequence[str]) -> None:
        """`names` are a module, and then all that is taken from it, each of which may be a module too."""

    def after(self, names: Sequence[str]) -> bool:
        """Also after a failure. True if it need not hear of this import again."""


_listener: Listener
_known: set[object] = set()
_is_installed = False


def listen(listener: Listener) -> None:
    """In place of the last one. The hook itself stays, because packages keep references to it."""
    global _listener, _is_installed
    _listener = listener
    _known.clear()
    if not _is_installed:
        _is_installed = True
        builtins.__import__ = _heard(builtins.__import__, _in_a_statement)
        importlib.import_module = _heard(importlib.import_module, _in_a_call)


def _heard(do_import: Callable[..., Any], describe: Callable[..., tuple[str, Any, tuple[Any, ...]]]) -> Any:
    def heard(*arguments: Any, **options: Any) -> Any:
        key = describe(*arguments, **options)
        # Libraries import inside functions that run millions of times.
        if key in _known:
            return do_import(*arguments, **options)
        listener, names = _listener, _names(*key)
        listener.before(names)
        try:
            return do_import(*arguments, **options)
        except BaseException as error:
            # A traceback should read as it does without us.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if listener.after(names):
                _known.add(key)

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
        module = importlib.util.resolve_name(name, package)
    except (AttributeError, ImportError):
        # The import itself will say what is wrong.
        return [""]
    return [module, *(f"{module}.{item}" for item in taken)]
