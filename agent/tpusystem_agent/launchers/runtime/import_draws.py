"""What early imports did to the global generators of `random` and NumPy, module by module.

Importing JAX draws from NumPy's. Under Fresh, that changes the numbers of a program that seeds it first.
"""

import importlib
import marshal
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tpusystem_agent.injected.imports.observing import settings
from tpusystem_agent.injected.imports.observing.settings import Setting

# Both are Mersenne Twisters, which replace their key each time that this many words have been drawn.
_KEY_WORDS = 624
# A generator that has gone further than this is taken to have been seeded.
_MOST_KEYS = 10_000


class _Use(NamedTuple):
    generator: str
    before: Setting
    after: Setting


_steps: dict[str, list[_Use | str]] = {}
"""For each module that uses a generator: its own uses and the like modules that it imports, in order."""


def seed_by_chance() -> None:
    """Seeds them as a new process does, since every runtime of a pod is forked with the same state."""
    random.seed()
    importlib.import_module("numpy.random").seed()


class Recording:
    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._states = settings.generators()
        self._loading: list[list[_Use | str]] = [[]]

    @contextmanager
    def watching(self, on_each_module: Callable[[], None] = lambda: None) -> Iterator[None]:
        """`on_each_module` is called as a module begins to load, and as it ends."""
        bootstrap: Any = importlib._bootstrap
        load = bootstrap._load_unlocked

        def watched(spec: Any) -> Any:
            if threading.get_ident() != self._thread:
                return load(spec)
            self._note_uses()
            self._loading.append([])
            on_each_module()
            try:
                return load(spec)
            finally:
                self._note_uses()
                if steps := self._loading.pop():
                    _steps[spec.name] = steps
                    self.note_import(spec.name)
                on_each_module()

        bootstrap._load_unlocked = watched
        try:
            yield
        finally:
            bootstrap._load_unlocked = load

    def note_import(self, module: str) -> None:
        """Call it also for a module that is loaded already."""
        if module in _steps and threading.get_ident() == self._thread:
            self._note_uses()
            self._loading[-1].append(module)

    def _note_uses(self) -> None:
        before, self._states = self._states, settings.generators()
        for name in settings.changed(before, self._states):
            self._loading[-1].append(_Use(name, before[name], self._states[name]))


class Replay:
    def __init__(self) -> None:
        seed_by_chance()
        self._unseeded = settings.generators()
        self._reached: set[str] = set()

    def reach(self, module: str) -> str | None:
        """Does to the generators what the import would. Returns the one for which that cannot be done."""
        if module in _steps and module not in self._reached:
            for step in _steps[module]:
                if generator := self.reach(step) if isinstance(step, str) else self._repeat(step):
                    return generator
            self._reached.add(module)
        return None

    def _repeat(self, use: _Use) -> str | None:
        now = settings.generators()[use.generator]
        if now.value == use.before.value:
            use.after.restore()
        elif not _follows(self._unseeded[use.generator], now):
            return use.generator
        elif not _follows(use.before, use.after):
            # The import itself seeds it.
            use.after.restore()
        return None


def _follows(earlier: Setting, later: Setting) -> bool:
    """Whether drawing alone leads from the one state to the other."""
    key, wanted, twister = _key(earlier), _key(later), random.Random(0)
    if not (key and wanted):
        return False
    twister.setstate((3, (*key, _KEY_WORDS), None))
    for _ in range(_MOST_KEYS):
        if twister.getstate()[1][:_KEY_WORDS] == wanted:
            return True
        twister.getrandbits(32 * _KEY_WORDS)
    return False


def _key(state: Setting) -> tuple[int, ...]:
    """Empty if the program has given NumPy another kind of generator."""
    if not isinstance(state.value, bytes):
        return tuple(state.value[1][:_KEY_WORDS])
    of_numpy = marshal.loads(state.value)
    is_a_twister = of_numpy["bit_generator"] == "MT19937"
    return tuple(memoryview(of_numpy["state"]["key"]).cast("I")) if is_a_twister else ()
