"""The environment variables that both the supervisor and a run's processes know.

Every Python process of a run imports this module, so it needs nothing that is slow to import.
"""

from collections.abc import Mapping

EPOCH_DIR = "TPUSYSTEM_STACKS"
SESSION_TERMS = "TPUSYSTEM_SESSION"
POST_MORTEM = "TPUSYSTEM_POST_MORTEM"
IGNORED_FINDINGS = "TPUSYSTEM_IGNORED_FINDINGS"
NO_EXIT_CHECK = "NO_EXIT_CHECK"
"""With this variable, a process leaves the verdict to whatever started it."""

Values = Mapping[str, str | None]


def skips_exit_check(variables: Mapping[str, str]) -> bool:
    return variables.get(NO_EXIT_CHECK, "0") not in ("", "0")


def changes_between(old: Values, new: Values) -> dict[str, str | None]:
    return {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
