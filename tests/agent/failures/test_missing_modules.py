import pytest

from tests.client.upload.test_tree import write
from tpusystem.model.orders import Program
from tpusystem.model.reports import Evidence, Fault, Reason
from tpusystem_agent.failures.missing_modules import with_hint

PROJECT = {"pyproject.toml": "[project]\ndependencies = []"}


@pytest.mark.parametrize(
    ("module", "files", "requirements", "advice"),
    [
        ("flax", PROJECT | {"uv.lock": ""}, None, "--requirements uv.lock"),
        (
            "flax",
            {"main.py": "# /// script\n# dependencies = []\n# ///\n"} | PROJECT,
            None,
            "--requirements main.py",
        ),
        ("flax", {"pyproject.toml": "[tool.ruff]"}, None, "The image does not have it"),
        ("flax", PROJECT, "pyproject.toml", "choose it with --extra or --group"),
        ("core", {"lib/src/core/__init__.py": ""}, None, "--env PYTHONPATH=lib/src"),
        ("core.a_pb2", {"core/__init__.py": ""}, None, "The run's core has no a_pb2.py"),
    ],
)
def test_the_advice_fits_the_runs_files(tmp_path, module, files, requirements, advice):
    write(tmp_path, files)
    fault = Fault(Reason.PROGRAM_FAILED, Evidence.OWN, f"ModuleNotFoundError: No module named '{module}'")
    program = Program("run", "uid", 1, ("python", "main.py"), requirements=requirements)

    assert advice in with_hint(fault, program, tmp_path, tmp_path).message
