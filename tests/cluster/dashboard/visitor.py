"""Somebody who has started the dashboard, and signed in with Chromium."""

from contextlib import contextmanager

from benchmarks.browser import chromium, dashboard
from tests.cluster.tenant import PATIENCE


class Visitor:
    def __init__(self, browser, address, process, downloads=None):
        self.browser, self.address, self.process, self.downloads = browser, address, process, downloads
        self.context = browser.new_context()
        self.context.set_default_timeout(1000 * PATIENCE)
        page = self.context.new_page()
        page.goto(address)
        self.home = page.url
        page.close()

    @classmethod
    @contextmanager
    def of(cls, tenant, downloads):
        flags = [f"--namespace={tenant.namespace}", f"--downloads={downloads}"]
        with dashboard(flags, tenant.sandbox.environment()) as started, chromium() as browser:
            yield cls(browser, *started, downloads)

    @contextmanager
    def tab(self):
        """It fails if a script does, or if a page asks for anything from elsewhere."""
        page, problems, origin = self.context.new_page(), [], self.address.partition("/?")[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(origin) or problems.append(request.url))
        page.visit = lambda path="": page.goto(self.home + path)
        try:
            yield page
        finally:
            page.close()
        assert not problems


def traces(page, index=0):
    """What Plotly has drawn in a chart."""
    return page.locator(".chart.js-plotly-plot").nth(index).evaluate("chart => chart.data")


def fits_its_width(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
