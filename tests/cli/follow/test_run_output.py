from types import SimpleNamespace

import pytest

from tpusystem.api.run import TPURun
from tpusystem.client.logs.log_lines import OutputLine
from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.follow.run_output import RunOutput

WORKERS = [{"slice": 0, "worker": worker, "pod": f"pod-{worker}"} for worker in range(2)]
TRACEBACK = "Traceback\n  File train.py\nValueError: nan"


def state(phase="Running", cancel=False, **status):
    spec = {"system": "demo", "command": ["python"], "cancel": cancel}
    status = {"phase": phase, "attempt": 1, **status}
    return TPURun.model_validate({"metadata": {"name": "train"}, "spec": spec, "status": status})


def diagnosis(reason="HostStuck", worker=2, message="For 64 s."):
    return {"reason": reason, "message": message, "culprits": [{"slice": 0, "worker": worker}]}


def failure(reason="ProgramFailed", **fields):
    return {"reason": reason, "message": "It failed.", "attempt": 1, **fields}


def printed(text, attempt=1):
    return [OutputLine(line, False, attempt, "pod-0", None) for line in text.split("\n")]


@pytest.fixture
def attach(capsys):
    def follow(*events):
        run = SimpleNamespace(name="train", events=lambda *_: (one for one in events), explain=lambda _: "")
        status = RunOutput(run, None).show()
        return SimpleNamespace(code=exit_code(status), err=capsys.readouterr().err)

    return follow


def test_a_diagnosis_is_told_when_it_appears_changes_in_kind_and_is_taken_back(attach):
    told = attach(
        state(diagnosis=diagnosis()),
        state(diagnosis=diagnosis(message="For 94 s.")),
        state(diagnosis=diagnosis(worker=3, message="Another.")),
        state(diagnosis=diagnosis("SlowHost", worker=3)),
        state(),
        state(),
        state(diagnosis=diagnosis("SlowHost", worker=3)),
    ).err

    assert [line.partition(" `")[0] for line in told.splitlines()] == [
        "Warning: HostStuck: For 64 s.",
        "Warning: HostStuck: Another.",
        "Warning: SlowHost: For 64 s.",
        "SlowHost no longer holds: train has moved on.",
        "Warning: SlowHost: For 64 s.",
    ]


@pytest.mark.parametrize(
    "then",
    [
        state(failure=failure("HostStuck")),
        state(reason="Stopping"),
        state(cancel=True),
        state("Queued"),
        state(attempt=2),
        state("Cancelled"),
    ],
)
def test_the_end_of_an_attempt_takes_nothing_back(attach, then):
    told = attach(state(diagnosis=diagnosis()), then).err

    assert "HostStuck: For 64 s." in told
    assert "moved on" not in told


def test_the_same_hang_in_the_next_attempt_is_news(attach):
    told = attach(state(diagnosis=diagnosis()), state(attempt=2, diagnosis=diagnosis())).err

    assert told.count("HostStuck") == 2


def test_each_warning_is_shown_once_as_it_appears(attach):
    told = attach(
        state(warning="One."),
        state(warning="One.\nTwo.", diagnosis=diagnosis()),
        state("Succeeded", warning="One.\nTwo.\nThree."),
    ).err

    assert [line.split()[1] for line in told.splitlines()] == ["One.", "Two.", "HostStuck:", "Three."]


@pytest.mark.parametrize(
    ("streamed", "fields", "shown"),
    [
        (printed(TRACEBACK), {}, False),
        (printed(TRACEBACK.replace("nan", "nan on 0")), {}, False),
        (printed("step 1"), {}, True),
        (printed(TRACEBACK), {"attempt": 2}, True),
        (printed(TRACEBACK), {"worker": 0, "pod": "pod-0"}, False),
        (printed(TRACEBACK), {"worker": 1, "pod": "pod-1"}, True),
        (printed(TRACEBACK), {"worker": 1, "pod": "pod-1", "outputFrom": WORKERS[0]}, False),
        (printed("step 1"), {"worker": 0, "pod": "pod-0", "outputFrom": WORKERS[1]}, True),
    ],
)
def test_a_failures_output_is_shown_unless_it_was_streamed(attach, streamed, fields, shown):
    told = attach(state(), streamed, state("Failed", failure=failure(output=TRACEBACK, **fields))).err

    assert ("| ValueError: nan" in told) == shown
    assert "culprit" not in told


def test_libtpus_log_is_shown_although_the_pod_was_streamed(attach):
    fault = failure("TPUFault", worker=0, pod="pod-0", output="step 1\nSLICE_FAILURE")

    told = attach(state(), printed("step 1"), state("Failed", failure=fault)).err

    assert "libtpu's log ended with:\n  | step 1\n  | SLICE_FAILURE\n" in told


@pytest.mark.parametrize("code", [0, None])
def test_a_host_that_left_with_zero_fails_the_command(attach, code):
    assert attach(state("Failed", exit_code=code, failure=failure("HostLeft", exit_code=code))).code == 1


@pytest.mark.parametrize(("command", "times"), [(("python", "train.py"), 1), (("sh", "train.sh"), 0)])
def test_priming_is_suggested_once_where_it_could_be_used(attach, command, times):
    states = [state(), state(importSeconds=6), state("Succeeded", importSeconds=7)]
    spec = states[0].spec.model_copy(update={"command": command})

    told = attach(*(one.model_copy(update={"spec": spec}) for one in states)).err

    assert told.count("--primed") == told.count("spent 6 s on importing") == times
