"""Runs' warnings, wherever many runs are shown."""

import sys
from types import SimpleNamespace

import pytest

from tests.client.api_server import ApiServer
from tpusystem.api.run import TPURun
from tpusystem.client.kube.parsing import parse_each
from tpusystem.model import labels
from tpusystem_cli.follow import sweep_status

DIED = "Worker 2 had an uncaught exception in the thread saver."
OFF = "Worker 0 has its flight recorder off."
SWEEP = ("-l", f"{labels.SWEEP}=lr")


@pytest.fixture
def api(monkeypatch):
    api = ApiServer()
    api.system()
    monkeypatch.setattr(
        "tpusystem.client.kube.kubeconfig.find_server", lambda *_: (api.client.server, "default")
    )
    return api


def add(api, name, phase="Succeeded", **status):
    api.run(name, phase, **status)
    resource = api.objects["tpuruns"][name]
    resource["metadata"] |= {"labels": {labels.SWEEP: "lr"}, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return parse_each(TPURun, [resource])


@pytest.mark.parametrize("options", [(), SWEEP, (*SWEEP, "--watch")])
def test_each_warning_is_shown_once_with_the_runs_that_have_it(tpu, api, options):
    add(api, "lr-0", warning=f"{DIED}\n{OFF}")
    add(api, "lr-1")
    add(api, "lr-2", warning=OFF)

    result = tpu("runs", *options)

    headings, *rows = map(str.split, result.out.splitlines())
    assert {row[0]: row[headings.index("WARNINGS")] for row in rows} == {
        "lr-0": "2",
        "lr-1": "-",
        "lr-2": "1",
    }
    assert (result.code, result.err.count(OFF)) == (0, 1)
    assert f"Warning: lr-0: {DIED}\n" in result.err
    assert all(
        name in next(line for line in result.err.splitlines() if OFF in line) for name in ("lr-0", "lr-2")
    )


@pytest.mark.parametrize("command", [("runs",), ("status", "lr-0")])
def test_outputs_that_were_lost_are_a_warning_too(tpu, api, command):
    add(api, "lr-0", lostOutputs="The outputs of worker 1 have gone.")

    result = tpu(*command)

    assert "The outputs of worker 1 have gone." in result.out + result.err


def test_status_says_where_the_outputs_are_and_what_is_held(tpu, api):
    add(api, "lr-0", outputPath="/runs/lr-0", heldOutputs={"bytes": 5, "workers": "0", "pods": "a"})

    assert "/runs/lr-0, 5 bytes held on the pods until fetched" in tpu("status", "lr-0").out


def test_without_warnings_there_is_no_column_for_them(tpu, api):
    add(api, "lr-0")

    assert "WARNINGS" not in tpu("runs").out


def test_many_warnings_are_cut_short_and_stay_text(tpu, api):
    for number in range(25):
        add(api, f"lr-{number}", warning=f"Thread {number} died.\x1b[2J")

    told = tpu("runs").err

    assert (told.count("Warning: "), "\x1b" in told) == (11, False)
    assert "15 more. To see a run's own: kubectl tpu status lr-" in told


def test_a_sweep_in_a_log_tells_of_warnings_and_diagnoses_as_they_come(api, capsys):
    def waiting(seconds):
        return {"reason": "AllWaiting", "message": f"Nothing for {seconds} s."}

    changes = [
        add(api, "lr-0", "Running", warning=DIED),
        add(api, "lr-0", "Running", warning=DIED, diagnosis=waiting(60)),
        add(api, "lr-0", "Running", warning=DIED, diagnosis=waiting(90)),
    ]

    sweep_status.watch_until_ended(SimpleNamespace(changes=lambda: changes), None)

    assert [line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning")] == [
        f"Warning: lr-0: {DIED}",
        "Warning: lr-0: AllWaiting: Nothing for 60 s.",
    ]


def test_the_live_table_has_the_warnings_below_it(api, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    changes = [add(api, "lr-0", "Running", warning=DIED)]

    sweep_status.watch_until_ended(SimpleNamespace(changes=lambda: changes), None)

    assert f"lr-0: {DIED}" in capsys.readouterr().err
