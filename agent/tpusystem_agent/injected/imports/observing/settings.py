"""The settings of a whole process that imports are known to read or to change."""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from tpusystem_agent.injected.imports.observing.file_use import working_folder

JAX_OPTION = "jax.config."
WORKING_FOLDER = "the working folder"
WARNING_FILTERS = "the warning filters"
GENERATORS = ("the state of `random`", "the state of `numpy.random`")
_RECURSION_LIMIT = "the recursion limit"
_HANDLER = "the handler of signal "


class Setting(NamedTuple):
    value: Any
    restore: Callable[[], object]


Settings = Mapping[str, Setting]
"""By what a message calls each. Those of a module that has not been imported are missing."""


def now() -> Settings:
    return dict([*_of_python(), *_of_the_standard_library(), *_of_generators(), *_of_jax()])


def generators() -> Settings:
    return dict(_of_generators())


def changed(before: Settings, after: Settings) -> list[str]:
    return [name for name, setting in before.items() if name in after and after[name].value != setting.value]


def matters_to_any_import(name: str) -> bool:
    """Each of the others matters only to an import that changes it too."""
    return not name.startswith((*GENERATORS, _RECURSION_LIMIT, _HANDLER))


def _of_python() -> Iterator[tuple[str, Setting]]:
    yield WORKING_FOLDER, _setting(working_folder(), os.chdir)
    yield "the CPU affinity", _setting(os.sched_getaffinity(0), partial(os.sched_setaffinity, 0))
    yield _RECURSION_LIMIT, _setting(sys.getrecursionlimit(), sys.setrecursionlimit)
    for name in ("meta_path", "path_hooks"):
        yield f"sys.{name}", _setting(tuple(getattr(sys, name)), partial(_fill, sys, name))
    for number in range(1, _signal.SIGRTMIN):
        if (handler := _signal.getsignal(number)) is not None:
            yield f"{_HANDLER}{number}", _setting(handler, partial(_signal.signal, number))


def _of_the_standard_library() -> Iterator[tuple[str, Setting]]:
    if locale := sys.modules.get("_locale"):
        choose = partial(locale.setlocale, locale.LC_ALL)
        yield "the locale", _setting(choose(), choose)
    if warnings := sys.modules.get("warnings"):
        yield WARNING_FILTERS, _setting(tuple(warnings.filters), partial(_set_filters, warnings))
    if root := getattr(sys.modules.get("logging"), "root", None):
        yield "the root logger's level", _setting(root.level, root.setLevel)
        yield "the root logger's handlers", _setting(tuple(root.handlers), partial(_fill, root, "handlers"))
        yield "logging.disable", _setting(root.manager.disable, sys.modules["logging"].disable)


def _of_generators() -> Iterator[tuple[str, Setting]]:
    if hasattr(random := sys.modules.get("random"), "getstate") and random:
        yield GENERATORS[0], _setting(random.getstate(), random.setstate)
    if hasattr(random := sys.modules.get("numpy.random"), "get_state") and random:
        state = random.get_state(legacy=False)
        # It holds an array, which `==` would compare item by item.
        yield GENERATORS[1], Setting(marshal.dumps(state, 2), partial(random.set_state, state))


def _of_jax() -> Iterator[tuple[str, Setting]]:
    config: Any = getattr(sys.modules.get("jax"), "config", None)
    for name, value in getattr(config, "values", {}).items():
        yield JAX_OPTION + name, Setting(value, partial(config.update, name, value))


def _setting(value: Any, choose: Callable[[Any], object]) -> Setting:
    return Setting(value, partial(choose, value))


def _fill(owner: object, name: str, items: tuple[Any, ...]) -> None:
    getattr(owner, name)[:] = items


def _set_filters(warnings: Any, filters: tuple[Any, ...]) -> None:
    # This also makes Python forget which warnings it has shown, as any change of the filters does.
    warnings.resetwarnings()
    warnings.filters[:] = filters
