"""Follows the imports that a Primed program begins with, up to the first that could not be done ahead.

That is the first after a side effect of the program's, or the first that depends on this run.
"""

import atexit
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib.machinery import ModuleSpec
from typing import Any

from tpusystem_agent.injected.imports import import_time, module_loads, side_effects
from tpusystem_agent.injected.imports.observing import audit
from tpusystem_agent.injected.imports.observing.file_use import is_inside
from tpusystem_agent.injected.imports.observing.observed_import import ObservedImport
from tpusystem_agent.injected.imports.program_changes import CannotBePrimed, ProgramChanges
from tpusystem_agent.injected.imports.trial import Trial
from tpusystem_agent.ipc import events, priming_steps
from tpusystem_agent.ipc.priming_terms import OWN_SECONDS, TERMS, Terms


def begin_in_a_new_interpreter() -> None:
    terms = Terms.decoded(os.environ.pop(TERMS))
    own = set(map(os.path.abspath, terms.own_path))
    installed = [entry for entry in sys.path if entry not in own and not is_inside(entry, terms.files)]
    # Our last exit handler imports a module, which is none of the program's.
    atexit.register(Learner(terms, installed).stop)


class Learner:
    def __init__(self, terms: Terms, installed_path: Sequence[str], trial: Trial | None = None) -> None:
        """`installed_path` is where an interpreter looks for modules while it is primed."""
        self._files = terms.files
        self._installed_path = list(installed_path)
        self._trial = trial
        self._thread = threading.get_ident()
        self._changes = ProgramChanges(terms.run_variables)
        self._importing: str | None = None
        """The installed module that is being imported. All that it imports comes with it."""
        self._is_over = False
        self._deadline = time.monotonic() + OWN_SECONDS
        module_loads.listen(self._around_load)
        audit.listen(self._hear)

    def end(self, reason: str) -> None:
        """Imports go on as under Fresh. If some are primed and not yet reached, the program starts over."""
        if self._is_over:
            return
        self.stop()
        if self._trial:
            self._trial.fail_unless_passed(reason)
        events.send(events.LearningEnded(reason))
        import_time.note_end_of_priming(reason)

    def stop(self) -> None:
        if not self._is_over:
            self._is_over = True
            module_loads.listen(None)
            audit.stop(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._importing:
            if event == audit.USES_DEVICES:
                self.end(f"importing {self._importing} uses JAX's devices")
        elif event in ("os.putenv", "os.unsetenv"):
            name, value = (*map(os.fsdecode, arguments), None)[:2]
            self._changes.note_variable(str(name), value)
            if audit.module_of(sys._getframe(2)) != "os":
                self.end(f"the program sets {name} without os.environ{self._place()}")
        elif effect := side_effects.described(event, arguments):
            self.end(f"the program {effect}{self._place()}")

    def _around_load(self, spec: ModuleSpec) -> AbstractContextManager[Any]:
        if self._importing:
            return nullcontext()
        if not self._is_installed(spec):
            self._changes.own_modules.add(spec.name)
            return nullcontext()
        if threading.get_ident() != self._thread:
            self.end(f"a thread imports {spec.name}")
        elif time.monotonic() > self._deadline:
            self.end(f"the program's own code takes over {OWN_SECONDS} s before it imports {spec.name}")
        return nullcontext() if self._is_over else self._step(spec)

    @contextmanager
    def _step(self, spec: ModuleSpec) -> Iterator[Any]:
        self._importing, began = spec.name, time.monotonic()
        variables, path, step, seen = dict(os.environ), list(sys.path), None, None
        with self._ending_if_unfit():
            step = self._changes.step_before(spec.name)
            seen = self._trial.next_import(spec) if self._trial else None
        if step is None:
            yield None
        elif seen and self._trial:
            with self._ending_if_unfit():
                step = self._judged(step, seen, variables, path)
            yield self._trial.reveal()
        else:
            seen = ObservedImport(spec.name)
            try:
                with seen.watching():
                    yield None
            except BaseException:
                self.end(f"importing {spec.name} fails")
                raise
            with self._ending_if_unfit():
                step = self._judged(step, seen, variables, path)
        if step and not self._is_over:
            events.send(events.StepLearnt(tuple(step)))
            self._changes.begin_again(variables)
            import_time.start_again()
        self._importing = None
        self._deadline += time.monotonic() - began

    def _judged(
        self, step: priming_steps.Step, seen: ObservedImport, variables: dict[str, str], path: list[str]
    ) -> priming_steps.Step:
        """`variables` and `path` are as the program had them when it reached the import."""
        if tie := seen.tie_to_the_run(self._files):
            raise CannotBePrimed(f"importing {step.module} {tie}")
        if place := seen.search.found_elsewhere(path, self._installed_path):
            raise CannotBePrimed(f"importing {step.module} finds {place}")
        front, end = seen.added_to_the_path
        self._installed_path = [*front, *self._installed_path, *end]
        return self._changes.with_variables(step, seen, variables)

    @contextmanager
    def _ending_if_unfit(self) -> Iterator[None]:
        try:
            yield
        except CannotBePrimed as error:
            self.end(str(error))
        except Exception as error:
            # The program may have replaced anything, and must not get an error of ours for it.
            self.end(f"the import of {self._importing} cannot be followed: {type(error).__name__}")

    def _is_installed(self, spec: ModuleSpec) -> bool:
        if spec.origin in ("built-in", "frozen"):
            return True
        places = [spec.origin] if spec.origin else list(spec.submodule_search_locations or ())
        # A finder may make modules up, as six does.
        is_made_up = not spec.has_location and spec.name.partition(".")[0] not in self._changes.own_modules
        return all(map(self._is_among_the_packages, places)) if places else is_made_up

    def _is_among_the_packages(self, place: str) -> bool:
        is_on_the_path = any(is_inside(place, entry) for entry in self._installed_path)
        return is_on_the_path and not is_inside(place, self._files)

    def _place(self) -> str:
        """Of the program's own code that is running, such as " at train.py:12"."""
        frame: Any = sys._getframe()
        with suppress(AttributeError):
            while audit.module_of(frame) not in self._changes.own_modules:
                frame = frame.f_back
            return f" at {frame.f_code.co_filename.removeprefix(f'{self._files}/')}:{frame.f_lineno}"
        return ""
