import re
from pathlib import Path

import pytest

from tpusystem.api.crds import definitions
from tpusystem.api.generate import generated_files
from tpusystem.model.reports import Reason

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", generated_files())
def test_generated_files_are_current(path):
    assert (CHECKOUT / path).read_text() == generated_files()[path], "run `make generate`"


def fields(schema, prefix=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield prefix + name, field
        yield from fields(field, f"{prefix}{name}.")


def test_every_field_is_documented():
    for definition in definitions():
        found = dict(fields(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))

        assert found.keys() & {"status.conditions.reason", "status.evidence.reason"}
        assert [name for name, field in found.items() if not field.get("description")] == []


def test_the_troubleshooting_page_has_an_entry_for_every_reason():
    entries = set(
        re.findall(r"^### (\w+)$", (CHECKOUT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    )
    of_health = {"Straggler", "SliceDegraded", "DeepCheckFailed"}
    of_progress = {"FormingSlice", "DeepCheckPassed", "SuspectedHardware"}

    assert {reason.value for reason in Reason} | of_health | of_progress <= entries
