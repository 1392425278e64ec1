"""`why`, `top`, and what the other commands show of a running program."""

import json

import pytest

from tests.client.api_server import ApiServer

HOSTILE = "[bold red]x[/] \x1b]0;title\x07 \x1b[2J \u202e\rTPUSystem forged"
STACKS = [
    {"workers": "0", "count": 1, "stack": "next_batch"},
    {"workers": "1", "count": 1, "stack": "train_step"},
]
STUCK = {
    "reason": "HostStuck",
    "message": "Worker 0 has not launched step 5.",
    "culprits": [{"slice": 0, "worker": 0, "node": "node-0"}],
    "stacks": STACKS,
}
FAILURE = {
    "reason": "HostStuck",
    "message": "It hung.",
    "attempt": 1,
    "slice": 0,
    "worker": 0,
    "stacks": STACKS,
}


@pytest.fixture
def api(monkeypatch):
    api = ApiServer()
    api.system(run="train")
    api.run()
    api.surveys["demo"] = {"run": "train", "message": STUCK["message"], "diagnosis": STUCK}
    monkeypatch.setattr(
        "tpusystem.client.kube.kubeconfig.find_server", lambda *_: (api.client.server, "default")
    )
    return api


def test_why_prints_the_diagnosis_with_the_culprits_stack_last(tpu, api):
    result = tpu("why", "train")

    assert result.code == 0
    assert all(text in result.out for text in ("HostStuck", STUCK["message"], "worker 0 (node node-0)"))
    assert result.out.endswith("| next_batch\n")


@pytest.mark.parametrize("command", ["why", "stacks", "status"])
def test_a_failed_run_shows_the_culprits_stack_last(tpu, api, command):
    api.run(phase="Failed", reason="HostStuck", failure=FAILURE)

    result = tpu(command, "train")

    assert (result.code, result.out.splitlines()[-1]) == (0, "  | next_batch")
    assert "stalled" not in result.err


@pytest.mark.parametrize("command", ["why", "status"])
@pytest.mark.parametrize(
    ("author", "title"),
    [
        ({"outputFrom": {"slice": 0, "worker": 1, "pod": "pod-1"}}, "Worker 1 (pod pod-1)"),
        ({}, "One of the workers"),
    ],
)
def test_the_output_of_a_worker_that_gave_up_is_not_under_the_culprits_name(tpu, api, command, author, title):
    api.run(phase="Failed", reason="HostStuck", failure=FAILURE | {"output": "Barrier timed out"} | author)

    assert f"\n{title} ended with:\n  | Barrier timed out\n" in tpu(command, "train").out


def test_why_has_one_shape_for_every_answer(tpu, api):
    stuck = json.loads(tpu("why", "train", "-o", "json").out)
    api.surveys["demo"] = {"run": "train", "message": "All is well."}
    well = json.loads(tpu("why", "train", "-o", "json").out)
    api.run(phase="Succeeded")
    ended = json.loads(tpu("why", "train", "-o", "json").out)

    assert list(stuck) == list(well) == list(ended)
    assert (stuck["reason"], stuck["culprits"][0]["worker"]) == ("HostStuck", 0)
    assert (well["reason"], well["message"], well["culprits"]) == (None, "All is well.", [])
    assert ended["reason"] == "Succeeded"


def survey_of_many(api):
    usual = {"launches": 5120, "stepSeconds": 0.41, "lateSeconds": 0, "memoryBytes": 3 * 2**30}
    rows = [{"slice": 0, "worker": n, "node": f"node-{n}", "readings": usual} for n in range(256)]
    rows[0] |= {"readings": usual | {"lateSeconds": 0.3}, "unusual": ["lateSeconds"]}
    rows[1] |= {"readings": {}, "answered": False}
    api.surveys["demo"] |= {"hosts": 2304, "median": usual, "workers": rows, "warning": "One agent is old."}


def test_top_fits_a_screen_marks_outliers_and_shows_no_zero_for_what_is_absent(tpu, api):
    survey_of_many(api)

    result = tpu("top", "train")

    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert len(lines) <= 24
    assert lines[4:7] == [
        "median - 5,120 410ms 0ms - 3.0Gi - - -",
        "0 node-0 5,120 410ms 300ms* - 3.0Gi - - - at fault",
        "1 node-1 - - - - - - - - no answer",
    ]
    assert "2,288 more" in result.out
    assert result.err == "Warning: One agent is old.\n"


def test_top_lists_all_that_the_answer_holds(tpu, api):
    survey_of_many(api)

    printed = tpu("top", "demo", "--all-workers").out

    assert printed.count(" node-") == 256
    assert "2,048 more" in printed
    assert len(json.loads(tpu("top", "demo", "-o", "json").out)["workers"]) == 256


def test_top_without_a_name_asks_each_system_with_pods_and_outlasts_one_that_cannot_answer(tpu, api):
    api.system("asleep", phase="Shutdown")
    api.system("leaving", phase="ShuttingDown")
    api.system("other")
    api.surveys["other"] = {"message": "No run is active."}

    result = tpu("top", "-o", "json")

    assert [survey["system"] for survey in json.loads(result.out)] == ["demo", "other"]
    assert result.err.startswith("Warning: TPUSystem leaving has no workers")
    assert (result.code, result.err.count("\n")) == (0, 1)


def test_top_without_a_name_fails_when_no_system_answers(tpu, api):
    api.system(phase="ShuttingDown")

    result = tpu("top")

    assert result.code != 0
    assert result.err.startswith("Error: TPUSystem demo has no workers")


@pytest.mark.parametrize("name", ["train", "demo"])
def test_status_shows_progress_the_diagnosis_and_where_the_time_went(tpu, api, name):
    api.run(
        progress={"launches": 5120, "program": "train_step", "stepSeconds": 0.41},
        time={"queued": 12, "starting": 3, "compiling": 95, "running": 7010, "lost": 640},
        diagnosis=STUCK,
        warning="One.\nTwo.",
    )

    printed = tpu("status", name).out

    assert "5,120 launches, train_step, 410ms per step" in printed
    assert "2h9m, after 12s in the queue: 90% running, <1% starting, 1% compiling, 8% lost" in printed
    assert f"HostStuck: {STUCK['message']}" in printed
    assert printed.count("Warning") == 2


def test_a_run_that_has_taken_no_time_has_no_shares(tpu, api):
    api.run(time={})

    assert "Time" not in tpu("status", "train").out


@pytest.mark.parametrize("command", ["why", "top", "status"])
def test_a_programs_text_stays_text(tpu, api, command):
    stacks = [{"workers": HOSTILE, "count": 1, "stack": HOSTILE}]
    diagnosis = STUCK | {"message": HOSTILE, "place": HOSTILE, "stacks": stacks}
    api.run(diagnosis=diagnosis, progress={"launches": 1, "program": HOSTILE}, warning=HOSTILE)
    api.surveys["demo"] |= {"message": HOSTILE, "diagnosis": diagnosis, "warning": HOSTILE}

    result = tpu(command, "train")

    printed = result.out + result.err
    assert "[bold red]x[/]" in printed
    assert printed.replace("\n", "").isprintable()
    assert "\nTPUSystem forged" not in printed


def test_the_hang_timeout_reaches_the_spec(tpu, api):
    created = tpu("run", "demo", "--no-files", "--hang-timeout", "10m", "-d", "-o", "json", "--", "ls")

    assert json.loads(created.out)["spec"]["hangTimeoutSeconds"] == 600
    assert api.client.run("demo", "ls", hang_timeout_seconds=60).resource["spec"]["hangTimeoutSeconds"] == 60
