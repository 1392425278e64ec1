"""Runs the tests of our hooks into JAX on the oldest and the newest JAX and Python that we support.

`python -m tests.versions [--only oldest|newest] [PYTEST ARGS]`. Paths among those replace the usual tests.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.environments import ROOT
from tests.versions.stacks import STACKS

# Tests start agents and programs with `sys.executable`.
_PYTEST = "import sys, pytest; sys.executable = sys.argv.pop(1); sys.exit(pytest.main())"
# These spend minutes in pip.
_LEFT_OUT = ["tests/agent/supervisor/starting/dependencies", "tests/agent/test_same_as_new.py"]


def run_tests(stack, arguments):
    python = stack.install()
    options = ["--quiet", "-p", "no:cacheprovider", "-m", "not cluster"]
    options.append(f"--override-ini=testpaths={' '.join(stack.tests)}")
    options += (f"--ignore={path}" for path in (*_LEFT_OUT, *stack.lacks))
    command = [python if stack.runs_pytest else sys.executable, "-c", _PYTEST, python, *options, *arguments]
    variables = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    # Without bytecode, every JAX process starts seconds later.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    with subprocess.Popen(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as tests:
        print(f"{stack.name}: Python {stack.python} with JAX {stack.jax}\n", end="", flush=True)
        for line in tests.stdout:
            print(f"{stack.name}: {line}", end="", flush=True)
    return tests.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=[stack.name for stack in STACKS])
    parser.add_argument("--pin", action="store_true", help="only rewrite the lists of pinned packages")
    options, arguments = parser.parse_known_args()
    chosen = [stack for stack in STACKS if options.only in (None, stack.name)]
    if options.pin:
        for stack in chosen:
            stack.pin()
        return 0
    with ThreadPoolExecutor() as threads:
        return int(any(list(threads.map(lambda stack: run_tests(stack, arguments), chosen))))


if __name__ == "__main__":
    sys.exit(main())
