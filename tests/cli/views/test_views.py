import io

import pytest

from tpusystem.api.common import StackGroup
from tpusystem.api.run import RunStatus
from tpusystem.api.system import TPUSystem
from tpusystem.client.logs.terminal_text import program_output
from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.views.run import show_stacks
from tpusystem_cli.views.system import show_system, show_systems

HOSTILE = "[bold red]x[/] \x1b]0;title\x07 \x1b[2J \x9b1m \u202e\rTPUSystem forged"


def system(hosts, culprit=0, text="It crashed."):
    ready = {"type": "Ready", "status": "False", "reason": "Recovering", "message": text}
    workers = [
        {"id": n, "node": f"node-{n}", "pod": f"pod-{n}", "address": "::1", "boot": ""} for n in range(hosts)
    ]
    failure = {
        "reason": "RuntimeCrashed",
        "message": text,
        "epoch": 1,
        "time": 0,
        "output": text,
        "stack": text,
    }
    status = {
        "observedGeneration": 1,
        "phase": "Recovering",
        "conditions": [{**ready, "lastTransitionTime": 0, "observedGeneration": 1}],
        "slices": [{"workers": workers}],
        "checks": [{"name": text, "passed": True}],
        "lastFailure": {**failure, "culprits": [{"slice": 0, "worker": culprit, "node": f"node-{culprit}"}]},
    }
    return TPUSystem.model_validate(
        {"metadata": {"name": "big"}, "spec": {"accelerator": "tpu7x"}, "status": status}
    )


def test_thousands_of_hosts_fit_a_screen_with_the_culprit_among_them(capsys):
    show_system(system(2304, culprit=2000))
    lines = capsys.readouterr().out.splitlines()

    assert len(lines) < 50
    assert any("pod-2000" in line and "RuntimeCrashed" in line for line in lines)
    assert any("2,288 more" in line for line in lines)


def test_all_workers_can_be_listed(capsys):
    show_system(system(2304), all_workers=True)

    assert capsys.readouterr().out.count(" pod-") == 2304


@pytest.mark.parametrize(
    "show",
    [
        lambda: show_system(system(1, text=HOSTILE)),
        lambda: show_systems([system(1, text=HOSTILE)], with_namespace=False),
        lambda: show_stacks([StackGroup(workers="0", count=1, stack=HOSTILE)]),
    ],
)
def test_text_from_a_worker_stays_text(capsys, show):
    show()
    printed = capsys.readouterr().out

    assert "[bold red]x[/]" in printed
    assert printed.replace("\n", "").isprintable()
    assert "\nTPUSystem forged" not in printed


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_program_keeps_its_colours_on_a_terminal_and_its_bytes_in_a_pipe(monkeypatch):
    line = "\x1b[32mok\x1b]52;c;AAAA\x07\x1b[2J\r50%"
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)

    assert program_output(line, io.StringIO()) == line
    assert program_output(line, Terminal()) == "\x1b[32mok\r50%\x1b[0m"
    monkeypatch.setenv("NO_COLOR", "1")
    assert program_output(line, Terminal()) == "ok\r50%"


@pytest.mark.parametrize(
    ("phase", "code", "expected"),
    [("Succeeded", 0, 0), ("Failed", 7, 7), ("Failed", 0, 1), ("Failed", None, 1), ("Cancelled", 0, 130)],
)
def test_only_success_exits_with_zero(phase, code, expected):
    assert exit_code(RunStatus(phase=phase, exit_code=code)) == expected
