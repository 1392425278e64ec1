import os
import signal
import sys

import pytest

from tests.environments import run

# The real entry point, which gets Ctrl-C just as it begins to import a module.
PROGRAM = """
import signal, sys

class Interrupter:
    def find_spec(self, name, *_):
        if name == "{module}":
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.{handler})
sys.meta_path.insert(0, Interrupter())
from tpusystem_cli.main import main
main()
"""


def interrupted_at(module, handler, tmp_path):
    program = PROGRAM.format(module=module, handler=handler)
    variables = os.environ | {"KUBECONFIG": str(tmp_path / "absent")}
    return run(sys.executable, "-c", program, "status", env=variables, check=False)


@pytest.mark.parametrize(
    "module", ["typer", "tpusystem", "tpusystem_cli.commands.systems.status", "kubernetes"]
)
def test_ctrl_c_during_any_import_exits_130_without_a_word(tmp_path, module):
    done = interrupted_at(module, "default_int_handler", tmp_path)

    assert (done.returncode, done.stderr.strip()) == (128 + signal.SIGINT, "")


def test_a_command_that_was_started_to_ignore_it_goes_on(tmp_path):
    assert "No cluster is configured" in interrupted_at("typer", "SIG_IGN", tmp_path).stderr
