import shlex

import pytest

from tests.client.upload.test_tree import write
from tpusystem.client.errors import ClusterWarning
from tpusystem.client.runs.submission import check_requirements, with_code
from tpusystem.client.systems.specs import run_spec
from tpusystem.client.upload.tree import scan
from tpusystem.model.errors import InvalidSpec

LOCKED = {"pyproject.toml": "", "uv.lock": "", "train.py": ""}
SCRIPT = "#!/usr/bin/env python\r\n# /// script\r\n# dependencies = []\r\n# ///\r\n"


def spec_for(folder, line, **fields):
    code = scan(folder)
    spec = run_spec(with_code({"system": "demo", "command": shlex.split(line), **fields}, code))
    check_requirements(spec, code)
    return shlex.join(spec["command"]), spec.get("requirements"), *spec.get("uvOptions", ())


@pytest.mark.parametrize(
    ("files", "line", "fields", "wanted"),
    [
        (LOCKED, "uv run train.py --extra x", {}, ("python train.py --extra x", "uv.lock")),
        (
            LOCKED,
            "uv run --locked --extra a --group=b --no-dev -- fit",
            {},
            ("fit", "uv.lock", "--extra=a", "--group=b", "--no-dev"),
        ),
        (LOCKED, "uv run -m pkg.main -m", {}, ("python -m pkg.main -m", "uv.lock")),
        (LOCKED | {"a/b.py": ""}, "uv run b.py", {"working_dir": "a"}, ("python b.py", "uv.lock")),
        (
            LOCKED | {"a/pyproject.toml": ""},
            "uv run fit",
            {"working_dir": "./a/"},
            ("fit", "a/pyproject.toml"),
        ),
        (LOCKED | {"tool.py": SCRIPT}, "uv run ./tool.py", {}, ("python ./tool.py", "tool.py")),
        ({"train.py": ""}, "uv run train.py", {}, ("python train.py", None)),
        (LOCKED, "uv run train.py", {"setup": ["uv", "sync"]}, ("uv run train.py", None)),
    ],
)
def test_uv_run_becomes_requirements_and_a_command(tmp_path, files, line, fields, wanted):
    write(tmp_path, files)
    assert spec_for(tmp_path, line, **fields) == wanted


def test_an_option_that_we_cannot_honour_leaves_the_command_to_the_image(tmp_path):
    write(tmp_path, LOCKED)
    with pytest.warns(ClusterWarning, match="With --with,"):
        assert spec_for(tmp_path, "uv run --with rich train.py") == ("uv run --with rich train.py", None)


@pytest.mark.parametrize(
    ("files", "folder", "line", "problem"),
    [
        (LOCKED | {".gitignore": "uv.lock"}, ".", "uv run train.py", "Add --include uv.lock"),
        (LOCKED | {"a/b.py": ""}, "a", "uv run b.py", "--working-dir a"),
        (
            {"pyproject.toml": "[tool.uv.workspace]\nmembers = ['lib/*']", "lib/a/pyproject.toml": ""},
            "lib/a",
            "uv run x",
            "--working-dir lib/a",
        ),
        ({"tool.py": SCRIPT}, ".", "uv run --extra a tool.py", "--extra needs uv.lock or pyproject.toml"),
        (LOCKED, ".", "uv run --extra=--index-url x", "does not choose among"),
    ],
)
def test_what_uv_would_do_otherwise_on_the_workers_is_refused(tmp_path, files, folder, line, problem):
    write(tmp_path, files)
    with pytest.raises(InvalidSpec, match=problem):
        spec_for(tmp_path / folder, line)
