import dataclasses

import pytest

from tpusystem.api.run import RunStatus
from tpusystem.api.system_status import PodSet, RecoveryStatus, SystemStatus
from tpusystem_operator.decisions.state import changes
from tpusystem_operator.decisions.state.memory import Memory


@pytest.mark.parametrize(
    ("typed", "fields"),
    [
        (changes.StatusChanges, SystemStatus.model_fields),
        (changes.PodSetChanges, PodSet.model_fields),
        (changes.RecoveryChanges, RecoveryStatus.model_fields),
        (changes.RunChanges, RunStatus.model_fields),
        (changes.MemoryChanges, [field.name for field in dataclasses.fields(Memory)]),
    ],
)
def test_every_change_names_a_real_field(typed, fields):
    assert typed.__annotations__.keys() <= set(fields)
