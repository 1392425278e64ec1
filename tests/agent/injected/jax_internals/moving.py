"""Takes each name that our patches look for out of real JAX and Orbax in turn, and prints what came of it."""

import json
import os
import sys
from pathlib import Path

import orbax.checkpoint  # noqa: F401

from tpusystem_agent.injected.imports import finder
from tpusystem_agent.injected.jax_internals import features, patching

find, wrap = patching.find, patching.Feature.wrap
looked_for, wrapped, moved = {}, {}, None


def find_unless_moved(path):
    looked_for[path] = None
    return find(f"{path}_moved" if path == moved else path)


def noting_wrap(feature, path, make_wrapper):
    wrapped.setdefault(path, (find(path), []))[1].append(feature)
    wrap(feature, path, make_wrapper)


def wrappers_around(path, original):
    function, count = find(path), 0
    while function != original:
        function, count = function.__wrapped__, count + 1
    return count


def outcome():
    for around in finder.AROUND_IMPORT.values():
        with around(None):
            pass
    return {
        "looked for": list(looked_for),
        "off": list(patching._causes),
        "half patched": [
            path
            for path, (original, users) in wrapped.items()
            if wrappers_around(path, original) != sum(feature.is_installed for feature in users)
        ],
    }


def in_a_fork():
    result = Path("outcome")
    result.unlink(missing_ok=True)
    if not (child := os.fork()):
        try:
            result.write_text(json.dumps(outcome()))
        except Exception:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.waitpid(child, 0)
    return json.loads(result.read_text())


patching.find, patching.Feature.wrap = find_unless_moved, noting_wrap
features.install()
# Only now, so that they take the replaced `find`. Each fork would otherwise import them again.
for name in ("cache_patches", "coordination_patches", "exit_patches", "finding_patches", "profiling"):
    __import__(f"{features.__package__}.{name}")
outcomes = {"nothing": in_a_fork()}
for moved in outcomes["nothing"]["looked for"]:
    outcomes[moved] = in_a_fork()
print(json.dumps(outcomes))
