import shutil
from pathlib import Path

import pytest
import yaml

from tests.chart.rendering import EVERYTHING, only, render
from tests.environments import ROOT, program, run

CASES = Path(__file__).with_name("alert_cases.yaml")


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    path = tmp_path_factory.mktemp("alerts") / "rules.yaml"
    path.write_text(yaml.safe_dump(only(render(EVERYTHING), "PrometheusRule")["spec"]))
    return path


def test_promtool_accepts_the_rules(rules):
    run(program("promtool"), "check", "rules", rules)


def test_alerts_fire_when_they_should_and_not_before(rules):
    run(program("promtool"), "test", "rules", shutil.copy(CASES, rules.parent))


def test_every_alert_has_a_case_and_an_entry_in_the_docs(rules):
    names = [
        rule["alert"] for group in yaml.safe_load(rules.read_text())["groups"] for rule in group["rules"]
    ]

    for text in (CASES.read_text(), (ROOT / "docs/reference/metrics.md").read_text()):
        assert [name for name in names if name not in text] == []
