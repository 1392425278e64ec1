"""Agents outlive the operator that started them, so orders and reports only gain fields with defaults."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.compatibility.fields import Field, breaking_changes
from tests.environments import ROOT, run

# Old agents still send it, and the operator passes over it.
RETIRED = ["Report.protocol is gone"]


def messages_of(tree):
    # Without site-packages, the installed working tree cannot stand in for a release.
    command = [sys.executable, "-S", "-B", Path(__file__).with_name("describe_messages.py")]
    described = json.loads(run(*command, env={"PYTHONPATH": str(tree / "lib")}).stdout)
    return {path: Field(**entry) for path, entry in described.items()}


def test_orders_and_reports_keep_every_released_field(release):
    assert breaking_changes(messages_of(release), messages_of(ROOT)) in ([], RETIRED)


@pytest.mark.parametrize(
    ("module", "old", "new", "found"),
    [
        ("orders", "    with_stack: bool = False\n", "", ["Order.stop.with_stack is gone"]),
        ("orders", "    warm:", "    hot:", ["Order.program.warm is gone"]),
        ("orders", "rank: int", "rank: str", ["Order.launch.rank was int and is str"]),
        ("orders", "rank: int", "rank: int | None", ["Order.launch.rank was int and is int | None"]),
        ("orders", "rank: int", "rank: int\n    zone: str", ["Order.launch.zone is new and required"]),
        ("orders", "int = 30", "int = 9", ["Order.program.grace_seconds had the default 30 and has 9"]),
        ("reports", "sequence: int = 0", "sequence: int", ["Report.sequence has become required"]),
        ("reports", "JOINING = 10", "JOINING = 11", ["Report.stage has lost the value 10"]),
        ("reports", '"PeerLost"', '"Lost"', ["Report.fault.reason has lost the value 'PeerLost'"]),
        ("reports", "str, float]", "str, int]", ["Report.rates was dict[str, float] and is dict[str, int]"]),
        ("hosts", "    device_kind: str\n", "", ["Report.host.device_kind is gone"]),
        ("orders", "int = 30", "int = 30\n    later: Launch | None = None", []),
        ("reports", "JOINING = 10", "JOINING = 10\n    LATER = 11", []),
        ("reports", "Attempt", "Try", []),
    ],
)
def test_a_planted_change_is_judged(first_release, tmp_path, module, old, new, found):
    shutil.copytree(first_release / "lib", tmp_path / "lib", symlinks=True)
    path = tmp_path / "lib" / "tpusystem" / "model" / f"{module}.py"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))

    assert breaking_changes(messages_of(first_release), messages_of(tmp_path)) == found
