from dataclasses import replace

import pytest

from tpusystem.client.diagnostics.versions import Agents, Versions, mismatches, summary

SAME = Versions("1.9.0", "1.9.0", "1.9.0", {"TPUSystem": "1.9.0"}, (Agents("demo", "1.9.0", True),))
UNREADABLE = {"operator": None, "chart": None, "crds": {}}


def test_parts_of_one_version_need_no_advice():
    assert summary(SAME) == "Client 1.9.0, operator 1.9.0, CRDs 1.9.0, agents 1.9.0."
    assert not list(mismatches(SAME))


def test_what_cannot_be_read_is_unknown_and_no_mismatch():
    versions = replace(SAME, **UNREADABLE, agents=())

    assert summary(versions) == "Client 1.9.0, operator unknown, CRDs unknown, no agents in this namespace."
    assert not list(mismatches(versions))


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"client": "1.8.0"}, "Install the client of 1.9.0"),
        ({"client": "1.10.0"}, "Have the operator upgraded"),
        ({"client": "1.8.0", **UNREADABLE}, "the newest agents are 1.9.0. Install the client of 1.9.0"),
        ({"chart": "1.10.0"}, "a node has kept an old image"),
        ({"crds": {"TPUSystem": "1.9.0", "TPURun": "1.8.0"}}, "an older CRD for TPURun,"),
        ({"crds": {"TPUSystem": "1.10.0"}}, "Upgrade the operator to 1.10.0"),
        ({"agents": (Agents("demo", "1.8.0", True),)}, "They update themselves"),
        ({"agents": (Agents("demo", None, True),)}, "They update themselves"),
        ({"agents": (Agents("demo", None, False),)}, "demo are too old to update themselves"),
    ],
)
def test_each_difference_has_one_piece_of_advice(changes, advice):
    (mismatch,) = mismatches(replace(SAME, **changes))

    assert advice in mismatch.message
    assert mismatch.loses_data == ("older CRD" in advice)
