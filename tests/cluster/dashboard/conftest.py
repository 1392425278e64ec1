import pytest
from playwright.sync_api import expect

from tests.cluster.dashboard.visitor import Visitor
from tests.cluster.tenant import PATIENCE

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def visitor(module_tenant, tmp_path_factory):
    """Playwright keeps an event loop running in this thread, so it must end with the module."""
    with Visitor.of(module_tenant, tmp_path_factory.mktemp("downloads")) as one:
        yield one


@pytest.fixture
def page(visitor):
    with visitor.tab() as page:
        yield page
