"""The chart as Helm renders it, without a cluster."""

import json

import yaml

from tests.environments import ROOT, program, run

CHART = ROOT / "charts" / "tpusystem"
EVERYTHING = {
    "watchNamespaces": ["red", "blue"],
    "networkPolicy": {"enabled": True},
    "metrics": {"podMonitor": {"enabled": True}, "alerts": {"enabled": True}},
}


def template(values=None, release="tpusystem", **options):
    command = [program("helm"), "template", release, CHART, "--namespace=tpusystem", "--values=-"]
    return run(*command, input=json.dumps(values or {}), **options)


def documents(text):
    return [document for document in yaml.safe_load_all(text) if document]


def render(values=None, **options):
    return documents(template(values, **options).stdout)


def of_kind(objects, kind):
    return [one for one in objects if one["kind"] == kind]


def only(objects, kind):
    (found,) = of_kind(objects, kind)
    return found
