import json
import shlex
import sys
from importlib.metadata import Distribution

import pytest

from tpusystem import extras, platforms
from tpusystem_operator import entry_point

METADATA = """\
Name: tpusystem
Requires-Dist: typer>=0.20
Requires-Dist: kopf>=1.45; extra == 'operator'
Requires-Dist: jax<0.11,>=0.10.2; extra == 'sandbox'
Requires-Dist: tpusystem[operator]; extra == 'sandbox'
"""
GIT = {"url": "https://example.com/tpu.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
FROM_GIT = "@ git+https://example.com/tpu.git@abc"
PIP = [sys.executable, "-m", "pip", "install"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    def words(origin, tool=None, has_pip=True):
        (info := tmp_path / "tpusystem-1.dist-info").mkdir()
        (info / "METADATA").write_text(METADATA)
        if origin:
            (info / "direct_url.json").write_text(json.dumps(origin))
        if tool:
            (tmp_path / "uv-receipt.toml").write_text(f"[tool]\nrequirements = [{tool}]")
        monkeypatch.setattr(extras, "find_spec", lambda _: has_pip)
        return shlex.split(extras.install_command("sandbox", Distribution.at(info), tmp_path))

    return words


def test_a_checkout_stays_editable(command, tmp_path):
    (checkout := tmp_path / "my checkout").mkdir()
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}

    assert command(origin) == [*PIP, "--editable", f"{checkout}[sandbox]"]


def test_a_wheel_is_named_by_its_path_and_uv_stands_in_for_a_missing_pip(command, tmp_path):
    (wheel := tmp_path / "tpusystem-1-py3-none-any.whl").touch()

    words = command({"url": wheel.as_uri(), "archive_info": {}}, has_pip=False)

    assert words == ["uv", "pip", "install", "--python", sys.executable, f"{wheel}[sandbox]"]


def test_a_uv_tool_keeps_its_commit_and_its_extras(command):
    words = command(GIT, tool='{ name = "tpusystem", extras = ["jupyter"] }')

    assert words == ["uv", "tool", "install", f"tpusystem[jupyter,sandbox] {FROM_GIT}"]


def test_a_uv_tool_with_other_packages_is_added_to_and_not_replaced(command):
    words = command(GIT, tool='{ name = "tpusystem" }, { name = "xprof" }', has_pip=False)

    assert words == ["uv", "pip", "install", "--python", sys.executable, f"tpusystem[sandbox] {FROM_GIT}"]


@pytest.mark.parametrize("origin", [None, {"url": "file:///deleted.whl", "archive_info": {}}])
def test_without_a_source_the_extras_own_packages_are_named(command, origin):
    assert command(origin) == [*PIP, "jax<0.11,>=0.10.2", "kopf>=1.45"]


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(platforms, "WINDOWS", True)

    assert extras.missing_message("It", "dashboard").endswith('"')


@pytest.mark.parametrize(
    ("words", "extra"),
    [
        ("dashboard", "dashboard"),
        ("demo --dashboard", "dashboard"),
        ("kernel install demo", "jupyter"),
        ("sandbox up", "sandbox"),
        ("demo", "sandbox"),
    ],
)
def test_a_command_that_lacks_its_extra_says_how_to_install_it(tpu, monkeypatch, words, extra):
    monkeypatch.setitem(sys.modules, extras.MODULES[extra][-1], None)

    result = tpu(*words.split())

    assert (result.code, result.err.count("\n")) == (1, 1)
    assert f"needs the `{extra}` extra, which is not installed. Install it with: " in result.err


def test_so_does_the_operator(monkeypatch):
    monkeypatch.setitem(sys.modules, "kopf", None)

    with pytest.raises(SystemExit, match=r"needs the `operator` extra.*Install it with: "):
        entry_point.main()
