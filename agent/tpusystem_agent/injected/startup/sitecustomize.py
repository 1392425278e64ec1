"""Python imports this as it starts, because the agent puts this folder first on PYTHONPATH."""

import contextlib
import importlib
import os
import sys

if sys.version_info >= (3, 10):  # noqa: UP036 - a run may start any interpreter in the image
    from tpusystem_agent.injected import hooks

    hooks.install()

# The image may have a sitecustomize of its own, which this one has hidden.
_here = os.path.dirname(__file__)  # noqa: PTH120 - importing pathlib would slow every start
sys.path[:] = [entry for entry in sys.path if entry != _here]
_ours = sys.modules.pop(__name__)
with contextlib.suppress(ImportError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _ours)

if sys.version_info >= (3, 10) and "TPUSYSTEM_LEARNING" in os.environ:
    _before = set(sys.modules)
    from tpusystem_agent.injected.imports import learning

    # A primed interpreter lacks these, and the program would have to start over there to import one.
    for _name in sys.modules.keys() - _before:
        if not _name.startswith("tpusystem_agent"):
            del sys.modules[_name]
    learning.begin_in_a_new_interpreter()
