import pytest

from tests.releases import RELEASES, extract


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The folder with a release's files."""
    return extract(request.param, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """Files that never change, for tests that plant a change in them."""
    return extract(RELEASES[0], tmp_path_factory.mktemp("release"))
