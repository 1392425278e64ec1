"""The one way in which JAX and Orbax are patched.

A feature gets all of its patches or none. If it cannot have them, because JAX's insides have moved or for an
error of ours, the run goes on without the feature and gets an `UnknownJAX` warning.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tpusystem_agent.injected.error_text import first_line
from tpusystem_agent.ipc import events

_causes: dict[str, str] = {}
"""Why each feature is off."""
_warned_of: set[str] = set()


def find(path: str) -> Any:
    """`path` is "module" or "module:attribute.attribute". Nothing is imported."""
    module, _, attributes = path.partition(":")
    try:
        return functools.reduce(getattr, filter(None, attributes.split(".")), sys.modules[module])
    except (AttributeError, KeyError):
        raise LookupError(f"it has no {path.replace(':', '.')}") from None


class Feature:
    """What an installer makes its patches with."""

    def __init__(self, name: str) -> None:
        """`name` completes "The run goes without"."""
        self.name = name
        self.is_installed = False
        self._undo = ExitStack()

    def install(self, *installers: Callable[["Feature"], None]) -> None:
        with self.guarded(), self._undo:
            for installer in installers:
                installer(self)
            self._undo.pop_all()
            self.is_installed = True

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """An error ends the block, and the run is warned."""
        try:
            yield
        except Exception as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        _causes.setdefault(self.name, first_line(error))
        _warn()

    @property
    def problem(self) -> str | None:
        return _causes.get(self.name)

    def wrap(self, path: str, make_wrapper: Callable[[Any], Any]) -> None:
        """Replaces the function at `path` with what `make_wrapper` makes of it."""
        original, cut = find(path), max(path.rfind("."), path.rfind(":"))
        owner, name = find(path[:cut]), path[cut + 1 :]
        wrapper = functools.update_wrapper(make_wrapper(original), original, updated=())
        own = vars(owner).get(name)
        setattr(owner, name, staticmethod(wrapper) if isinstance(own, staticmethod) else wrapper)
        self._undo.callback(lambda: delattr(owner, name) if own is None else setattr(owner, name, own))

    def before(self, path: str, callback: Callable[..., object]) -> None:
        """Each call first goes to `callback`, which is guarded."""

        def make_wrapper(original: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(*arguments: Any, **options: Any) -> Any:
                with self.guarded():
                    callback(*arguments, **options)
                return original(*arguments, **options)

            return wrapper

        self.wrap(path, make_wrapper)

    def after(self, path: str, callback: Callable[..., object]) -> None:
        """`callback` is guarded, and gets the result of each call followed by its arguments."""

        def make_wrapper(original: Callable[..., Any]) -> Callable[..., Any]:
            def wrapper(*arguments: Any, **options: Any) -> Any:
                result = original(*arguments, **options)
                with self.guarded():
                    callback(result, *arguments, **options)
                return result

            return wrapper

        self.wrap(path, make_wrapper)

    def listen(self, kind: str, callback: Callable[..., object]) -> None:
        """`callback` is guarded, and gets each event of that kind in `jax.monitoring`, with its details."""

        def listener(*event: Any, **details: Any) -> None:
            # Older releases of JAX cannot remove a listener.
            if self.is_installed:
                with self.guarded():
                    callback(*event, **details)

        register = find(f"jax.monitoring:register_{kind}_listener")
        register(listener)
        # A program that clears the listeners means only its own.
        self.after("jax.monitoring:clear_event_listeners", lambda _: register(listener))


def warn_on_first_use(also: Callable[[], object]) -> None:
    """Warm and Primed import JAX before there is a run to warn, so this waits until it compiles."""

    def listener(*_: Any, **__: Any) -> None:
        _warn()
        also()

    if _causes:
        with suppress(LookupError):
            find("jax.monitoring:register_event_duration_secs_listener")(listener)


def _warn() -> None:
    if _warned_of == _causes.keys() or "TPUSYSTEM_RUN_NAME" not in os.environ:
        return
    _warned_of.update(_causes)
    features, causes = " and ".join(_causes), "; ".join(dict.fromkeys(_causes.values()))
    message = f"goes without {features}, because tpusystem does not know JAX {jax_version()} ({causes})"
    events.warn(events.UNKNOWN_JAX, message, replaces=True)


def jax_version() -> str:
    return str(getattr(sys.modules.get("jax"), "__version__", "?"))
