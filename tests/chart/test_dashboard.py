import json
import re

import pytest
import yaml

from tests.chart.rendering import of_kind, only, render
from tests.environments import program, run
from tests.operator.simulation.records import training

VARIABLES = {"$namespace": ".*", "$__range": "1h", "$__rate_interval": "5m", "$price": "2"}


@pytest.fixture(scope="module")
def queries():
    config_map = only(render({"metrics": {"dashboard": {"enabled": True}}}), "ConfigMap")
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    panels = json.loads(config_map["data"]["tpusystem.json"])["panels"]
    return {
        panel["title"]: re.sub(r"\$\w+", lambda found: VARIABLES[found[0]], target["expr"])
        for panel in panels
        for target in panel["targets"]
    }


def test_promtool_accepts_every_query(queries, tmp_path):
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries.values())]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))

    run(program("promtool"), "check", "rules", tmp_path / "rules.yaml")


def test_the_hours_and_the_cost_come_out_right(queries, tmp_path):
    def chips(count, owner, kind):
        labels = f'namespace="n", system="s", owner="{owner}", kind="{kind}"'
        return {"series": f"tpusystem_chip_seconds_total{{{labels}}}", "values": f"0+{60 * count}x120"}

    expected = {
        "Chip-hours": {"{}": 16},
        "Cost": {"{}": 32},
        "Share that ran programs": {"{}": 0.75},
        "Chip-hours running, by owner": {'{owner="x"}': 8, '{owner="(none)"}': 4},
        "Chip-hours idle, by system": {'{namespace="n", system="s"}': 4},
    }
    cases = [
        {
            "expr": f"round({queries[title]}, 0.25)",
            "eval_time": "2h",
            "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
        }
        for title, samples in expected.items()
    ]
    series = [chips(8, "x", "running"), chips(4, "", "running"), chips(4, "", "idle")]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": cases}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))

    run(program("promtool"), "test", "rules", tmp_path / "test.yaml")


def test_the_operator_has_every_metric_that_it_asks_for(queries):
    operator = training().submit("next").after(60).operator
    operator.lease.has_led = True

    samples = {
        one.name for family in operator.reconciler.metrics.registry.collect() for one in family.samples
    }

    assert set(re.findall(r"tpusystem_\w+", " ".join(queries.values()))) <= samples


def test_values_kept_from_an_earlier_chart_give_the_policy_and_no_dashboard():
    objects = render({"ownerPolicy": None, "metrics": {"dashboard": None}})

    assert (len(of_kind(objects, "ValidatingAdmissionPolicy")), of_kind(objects, "ConfigMap")) == (1, [])
