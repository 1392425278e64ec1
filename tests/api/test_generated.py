import re
from pathlib import Path
from typing import get_args

import pytest

from tpusystem.api.crds import definitions
from tpusystem.api.generate import generated_files
from tpusystem.model.reports import NoticeReason
from tpusystem_operator.reasons import AnyReason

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


def test_the_reasons_page_has_one_entry_for_each_reason_and_no_other():
    page = (CHECKOUT / "docs/reference/reasons.md").read_text()
    entries = re.findall(r"^### (\w+)\n\n[^#]", page, re.MULTILINE)
    reasons = {reason.value for kind in (*get_args(AnyReason), NoticeReason) for reason in kind}

    assert sorted(entries) == sorted(reasons)
