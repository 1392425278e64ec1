import pytest

from tests.environments import run
from tpusystem.client.upload.source import git_source_of


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return run("git", *identity, *arguments, cwd=folder).stdout.strip()


def test_there_is_none_outside_a_checkout_or_before_the_first_commit(tmp_path):
    assert git_source_of(tmp_path) is None
    git(tmp_path, "init")
    assert git_source_of(tmp_path) is None


@pytest.mark.parametrize(("written", "dirty"), [("train.py", True), ("src/new.py", True), ("run.log", False)])
def test_a_change_or_a_new_file_makes_the_tree_dirty_and_an_ignored_one_does_not(tmp_path, written, dirty):
    (tmp_path / "src").mkdir()
    (tmp_path / "train.py").write_text("")
    (tmp_path / ".gitignore").write_text("*.log")
    for command in ("init", "add .", "commit -m First", "config status.showUntrackedFiles no"):
        git(tmp_path, *command.split())

    (tmp_path / written).write_text("changed")

    source = git_source_of(tmp_path / "src")
    assert (source.commit, source.dirty) == (git(tmp_path, "rev-parse", "HEAD"), dirty)
