"""Reads --workers."""

from collections.abc import Mapping
from typing import Any

from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.validation import check_system
from tpusystem.client.systems.workers import Selection


def select_workers(text: str | None, system: Mapping[str, Any] | None) -> Selection | None:
    """With a system's spec, it also checks that the system has these workers."""
    if text is None:
        return None
    selection = Selection.parse(text)
    if system:
        spec = SystemSpec.model_validate(system)
        selection.check(spec.slices, check_system(spec).hosts)
    return selection
