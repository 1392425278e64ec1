"""`session.call` from this Python to the oldest that an image may have."""

import json
import os

import pytest

from tests.environments import OLDEST_PYTHON, ROOT, conda_python, run
from tpusystem.client.session import functions
from tpusystem.client.session.errors import SessionError

OLDEST = (3, 10)
CALLS = """
import json, pathlib, sys
from tpusystem_agent.session.interpreter import functions
print(json.dumps([sys.version_info[:2], functions.load(pathlib.Path(sys.argv[1]).read_bytes())()]))
"""


def dump(function, *arguments):
    return functions.dump((function, arguments, {}), OLDEST, with_cloudpickle=True, is_there=lambda _: False)


def doubled(number):
    return 2 * number


@pytest.mark.slow
def test_a_closure_with_its_globals_runs_on_another_version(tmp_path):
    offset = 100

    def work(count, step=1):
        return [doubled(number) + offset for number in range(0, count, step)]

    (tmp_path / "call").write_bytes(dump(work, 3))
    variables = os.environ | {"PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}"}

    done = run(conda_python(OLDEST_PYTHON), "-B", "-c", CALLS, tmp_path / "call", env=variables)

    assert json.loads(done.stdout) == [list(OLDEST), [100, 102, 104]]


def test_what_cannot_be_compiled_there_is_refused_with_the_reason():
    twins = [lambda: 1, lambda: 2]

    with pytest.raises(SessionError, match=r"to the workers' 3\.10, because it has no source file"):
        dump(eval("lambda: 1"))
    with pytest.raises(SessionError, match="its line has another one like it"):
        dump(twins[0])
