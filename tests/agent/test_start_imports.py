import sys

from tests.environments import run


def test_the_supervisor_starts_without_the_code_for_environments_and_logins():
    modules = run(
        sys.executable, "-c", "import sys, tpusystem_agent.main; print(*sys.modules)"
    ).stdout.split()

    assert "tpusystem_agent.supervisor.epoch.attempt" in modules
    assert not [name for name in modules if name.endswith((".installation", ".stored_logins"))]
