"""Some features rely on JAX's insides. When those have moved, the run goes on without them, and is warned."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tpusystem_agent.ipc import notices

_KIND = "UnknownJAX"

_causes: dict[str, str] = {}
"""Why each feature is off."""
_told: set[str] = set()


@contextmanager
def costs(feature: str) -> Iterator[None]:
    """An error of the kind that a changed JAX causes ends the block, and is blamed on the version."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        _causes.setdefault(feature, f"{type(error).__name__}: {error}")
        _warn()


def warn_on_first_use(jax: Any) -> None:
    """Warm and Primed import JAX before there is a run to warn. JAX's public events show that it is used."""
    if _causes and hasattr(jax, "monitoring"):
        jax.monitoring.register_event_duration_secs_listener(lambda *_, **__: _warn())


def _warn() -> None:
    if _told == _causes.keys() or "TPUSYSTEM_RUN_NAME" not in os.environ:
        return
    _told.update(_causes)
    # The error may come in the middle of `import jax`.
    version = getattr(sys.modules.get("jax.version"), "__version__", "?")
    features, causes = " and ".join(_causes), "; ".join(_causes.values())
    notices.replace(
        _KIND, f"goes without {features}, because tpusystem does not know JAX {version} ({causes})"
    )
