"""What running agents and stored resources depend on. A change here needs a migration, not a new value."""

import json

from tests.operator.simulation.world import ready
from tpusystem.api.system import TPUSystem
from tpusystem.model import wire
from tpusystem.model.orders import Order, Stop
from tpusystem.model.reports import Stage
from tpusystem_operator.agents.reports import parse_report
from tpusystem_operator.resolved_spec import resolve_spec


def test_the_hash_that_replaces_pods_and_the_pods_names_stay_the_same():
    spec = {"accelerator": "v5e", "topology": "4x4"}
    system = TPUSystem.model_validate({"metadata": {"name": "demo"}, "spec": spec})

    assert resolve_spec(system).spec_hash == "6e1dbbb169697f01"
    assert ready().workers()[1].pod == "demo-0-1-20a8ae1"


def test_an_agent_passes_over_what_a_newer_operator_adds():
    sent = {"system": "s", "boot": "b", "epoch": 2, "stop": {"grace_seconds": 3, "later": 1}, "later": {}}

    assert wire.decode(Order, sent) == Order("s", "b", 2, stop=Stop(3))


def test_the_operator_fills_in_what_an_older_agent_leaves_out():
    report = parse_report(json.dumps({"boot": "1a", "epoch": 2, "stage": 50, "later": 1}).encode())

    assert (report.stage, report.checked_round, report.fault) == (Stage.VERIFIED, -1, None)
