import importlib
import sys

from tpusystem_agent.launchers.as_python.shadowing import ignored_files


def test_in_a_namespace_package_only_the_parts_that_are_imported_clash(tmp_path, monkeypatch):
    for path in ("image/company/used.py", "run/company/used.py", "run/company/new.py"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    monkeypatch.syspath_prepend(tmp_path / "image")
    importlib.import_module("company.used")

    try:
        assert ignored_files([str(tmp_path / "run")]) == [str(tmp_path / "run/company/used.py")]
        assert ignored_files([str(tmp_path / "image")]) == []
    finally:
        del sys.modules["company"], sys.modules["company.used"]
