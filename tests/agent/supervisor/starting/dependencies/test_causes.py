import pytest

from tpusystem_agent.supervisor.starting.dependencies.causes import cause_in

CASES = {
    "pip finds no release": (
        "ERROR: Could not find a version that satisfies the requirement flax==9 "
        "(from versions: 1, 2, 3, 4, 5, 6)\n"
        "ERROR: No matching distribution found for flax==9",
        "flax==9 (from versions: ..., 3, 4, 5, 6)",
    ),
    "pip has a conflict": (
        "ERROR: Cannot install a and b because these package versions have conflicting dependencies.\n\n"
        "The conflict is caused by:\n    a 1 depends on c<2\n    b 1 depends on c>=2\n\n"
        "To fix this you could try to:\n"
        "ERROR: ResolutionImpossible: for help visit the manual",
        "a 1 depends on c<2 b 1 depends on c>=2",
    ),
    "pip has no network": (
        "WARNING: Retrying (Retry(total=0)) after connection broken by 'Name or service not known'"
        ": /simple/a/\n"
        "ERROR: Could not find a version that satisfies the requirement a (from versions: none)\n"
        "ERROR: No matching distribution found for a",
        "Name or service not known",
    ),
    "a compiler lacks a header": (
        "  error: subprocess-exited-with-error\n"
        "      a.c:1:10: fatal error: Python.h: No such file or directory\n"
        "      error: command '/usr/bin/gcc' failed with exit code 1\nERROR: Failed to build a",
        "fatal error: Python.h: No such file or directory",
    ),
    "uv has a conflict": (
        "error: No solution found\n  cause: Because a depends on c<2,\n    it is unsatisfiable.\n\n"
        "hint: Read on.",
        "Because a depends on c<2, it is unsatisfiable",
    ),
    "a script says nothing of errors": ("one\ntwo.", "two"),
}


@pytest.mark.parametrize(("output", "cause"), CASES.values(), ids=CASES)
def test_the_cause_is_quoted(output, cause):
    assert cause in cause_in(output)
