import pytest


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The user's current folder."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder
