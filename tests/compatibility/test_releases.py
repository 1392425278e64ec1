import pytest

from tests.releases import extract


def test_a_missing_commit_fails_and_says_how_to_get_it(tmp_path):
    with pytest.raises(AssertionError, match="git fetch --unshallow"):
        extract("f" * 40, tmp_path)
