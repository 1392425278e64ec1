from tpusystem.api.run import TPURun
from tpusystem_cli.console import terminal
from tpusystem_cli.follow.run_notices import RunNotices
from tpusystem_cli.views.runs import queue_table, sweep_table


def run(name, *findings, **status):
    found = [{"reason": reason, "message": message} for reason, message in findings]
    spec = {"system": "demo", "command": ["python"]}
    status = {"phase": "Running", "findings": found or None} | status
    return TPURun.model_validate({"metadata": {"name": name}, "spec": spec, "status": status})


def test_tables_get_a_column_once_a_run_has_a_finding(capsys):
    runs = [run("a", ("NotFinite", ""), ("SameData", "")), run("b")]

    for table in (sweep_table(runs), queue_table(runs, {})):
        terminal.table(*table)
        heading, first, _ = capsys.readouterr().out.splitlines()
        assert first[heading.index("FINDINGS") :].startswith("NotFinite,SameData")
    assert "FINDINGS" not in sweep_table(runs[1:])[1]


def test_a_follower_is_told_once_and_again_only_when_the_finding_explains_the_end(capsys):
    notices, failure = RunNotices(), {"reason": "OutOfMemory", "message": "", "attempt": 1}

    for message in ("30 s left", "10 s left"):
        notices.update(run("a", ("MemoryGrowing", message), ("Recompiling", message)))
    notices.update(
        run("a", ("MemoryGrowing", "it crept"), ("Recompiling", "more"), phase="Failed", failure=failure)
    )

    assert [line.removeprefix("Warning: ") for line in capsys.readouterr().err.splitlines()] == [
        "MemoryGrowing: 30 s left",
        "Recompiling: 30 s left",
        "MemoryGrowing: it crept",
    ]
