"""The dashboard in headless Chromium, with thousands of runs and a long log."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
from playwright.sync_api import Browser, Page

from benchmarks import browser as browsers
from benchmarks.cluster import NAMESPACE, RUNS, TIMEOUT_SECONDS, Cluster
from benchmarks.rows import MIB, Row, Samples
from benchmarks.scale import meters
from benchmarks.settings import BenchSettings
from tpusystem.client.client import Client, connect
from tpusystem.client.kube.server import PARALLEL_REQUESTS

_PRINTS = "for n in range({}): print(f'step {{n}} loss 0.1234 lr 3e-4 tokens/s 123456')"
_BYTES = "() => performance.getEntries().reduce((sum, one) => sum + (one.transferSize ?? 0), 0)"


async def dashboard(settings: BenchSettings) -> list[Row]:
    async with Cluster.up() as cluster:
        cluster.sandbox.add_pool("v5e:2x2")
        with connect(NAMESPACE, kubeconfig=cluster.sandbox.kubeconfig) as client:
            await asyncio.to_thread(_print_a_long_log, client, settings.log_lines)
            await cluster.stop_operator()
            await asyncio.to_thread(_copy_the_run, client, settings.queued_runs)
            # Playwright cannot share a thread with another event loop.
            return await asyncio.to_thread(_Bench(cluster, client, settings).measure)


def _print_a_long_log(client: Client, lines: int) -> None:
    client.initialize_system("demo", "v5e", "2x2")
    client.run("demo", ["python", "-c", _PRINTS.format(lines)], name="long").wait(TIMEOUT_SECONDS)
    client.run("demo", ["python", "-c", _PRINTS.format(100)], name="short").wait(TIMEOUT_SECONDS)


def _copy_the_run(client: Client, count: int) -> None:
    """Each copy has the status of a real run that has ended."""
    model = client.get_run("short").resource

    def copy(number: int) -> None:
        name = f"run-{number}"
        client.server.create(RUNS, model | {"metadata": {"name": name}})
        client.server.patch(f"{RUNS}/{name}/status", {"status": model["status"]})

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        list(pool.map(copy, range(count)))


class _Bench:
    def __init__(self, cluster: Cluster, client: Client, settings: BenchSettings) -> None:
        self._start = partial(browsers.dashboard, [], cluster.sandbox.environment())
        self._client = client
        self._settings = settings

    def measure(self) -> list[Row]:
        runs, repeats = f"{self._settings.queued_runs:,} runs", range(self._settings.repeats)
        with browsers.chromium() as browser:
            seconds, sizes = zip(*(self._first_view(browser) for _ in repeats), strict=True)
            with self._start() as (address, process):
                page = browser.new_page()
                page.set_default_timeout(1000 * TIMEOUT_SECONDS)
                page.goto(address)
                home = page.url
                page.goto(f"{home}runs")
                changes = [self._change(page, number) for number in repeats]
                log = self._log(page, home)
                memory = meters.peak_mib(psutil.Process(process.pid))
        return [
            _row(f"from the printed address to the overview, with {runs}", Samples(seconds), 2),
            _row("what the browser has loaded by then", Samples(sizes, "MiB"), 10**6 / MIB),
            _row("from a new run to its row in the list", Samples(changes), 2),
            *log,
            Row("the dashboard's peak memory", memory, "MiB", None),
        ]

    def _first_view(self, browser: Browser) -> tuple[float, float]:
        """The dashboard has only just started, so this includes listing the runs."""
        with browser.new_page() as page, self._start() as (address, _):
            seconds = _until(page, "#systems a", lambda: page.goto(address))
            return seconds, page.evaluate(_BYTES) / MIB

    def _change(self, page: Page, number: int) -> float:
        # Pages ask at a steady pace, and the changes must fall anywhere between.
        page.wait_for_timeout(1000 * number / self._settings.repeats)
        name = f"new-{number}"
        return _until(page, f"#runs >> text={name}", lambda: self._client.run("demo", "true", name=name))

    def _log(self, page: Page, home: str) -> list[Row]:
        lines, repeats = self._settings.log_lines, self._settings.repeats
        whole = _until(page, f"#lines >> text=step {lines - 1} loss", lambda: page.goto(f"{home}runs/long"))
        jumps, searches = [], []
        for share in ((at + 1) / (repeats + 1) for at in range(repeats)):
            first = page.locator("#lines a").first.inner_text()
            drag = f"box => box.scrollTop = {share} * (box.scrollHeight - box.clientHeight)"
            jumps.append(
                _until(
                    page,
                    f'#lines div:first-child > a:not(:text-is("{first}"))',
                    partial(page.locator("#lines").evaluate, drag),
                )
            )
        for text in (f"step {lines * at // repeats} loss" for at in range(repeats)):
            searches.append(
                _until(
                    page, f'#lines mark:text-is("{text}")', partial(page.get_by_label("Search").fill, text)
                )
            )
        return [
            Row(f"from opening a run to the end of its {lines:,} lines", whole, "s", None),
            _row("from dragging the scroll bar to the lines there", Samples(jumps), None),
            _row("from typing a search to its match", Samples(searches), None),
        ]


def _until(page: Page, selector: str, act: Callable[[], object]) -> float:
    started = time.monotonic()
    act()
    # Playwright's own wait looks less and less often.
    while not page.locator(selector).count():
        if time.monotonic() > started + TIMEOUT_SECONDS:
            raise TimeoutError(f"Waited in vain for {selector}.")
        time.sleep(0.03)
    return time.monotonic() - started


def _row(title: str, samples: Samples, most: float | None) -> Row:
    return Row(
        title, samples.median, samples.unit, None if most is None else ("<", most), {"samples": samples}
    )
