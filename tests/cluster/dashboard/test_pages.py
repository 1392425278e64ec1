"""Each page's jobs, in Chromium, against real runs."""

import math
import re

import pytest
from playwright.sync_api import expect

from tests.cluster.dashboard.visitor import fits_its_width, traces
from tests.cluster.tenant import until
from tpusystem import connect

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
# Its first attempt reports a spike and a NaN among thousands of values, and fails. The second goes back.
RESTARTS = f"""
import math, os, pathlib, sys
import tpusystem
is_first = os.environ["TPUSYSTEM_RUN_ATTEMPT"] == "1"
for step in range(5000) if is_first else range(3000, 6000):
    loss = {{1234: 50, 2345: math.nan}}.get(step, 1 / (1 + step))
    tpusystem.report(step=step, loss=loss)
    print("step", step, "of", os.environ["TPU_WORKER_ID"])
print({MARKUP!r})
output = pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "final")
output.mkdir(exist_ok=True)
(output / "<w> 1.bin").write_bytes(bytes(range(256)))
sys.exit({MARKUP!r} if is_first else 0)
"""
STUCK = """
import os, pathlib, time
import jax
from jax.experimental.multihost_utils import sync_global_devices
jax.distributed.initialize()
stick = pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "stick")
def next_batch():
    while os.environ["TPU_WORKER_ID"] == "1" and stick.exists():
        time.sleep(1)
while True:
    next_batch()
    sync_global_devices("step")
    print("stepped", flush=True)
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def tenant(module_tenant):
    module_tenant.storage = module_tenant.add_storage()
    module_tenant.add_pool("v5e:2x4")
    module_tenant.system("demo")
    module_tenant.ready("demo")
    return module_tenant


@pytest.fixture(scope="module")
def restarted(tenant):
    run = tenant.run("demo", RESTARTS, name="restarted", maxRestarts=1)
    assert tenant.finished(run)["phase"] == "Succeeded"
    return run


@pytest.fixture(autouse=True)
def free_system(tenant):
    """A run that a failed test left behind would hold up all others."""
    yield
    for run in tenant.list("tpur"):
        if "completionTime" not in run["status"]:
            tenant.edit(run["metadata"]["name"], "tpur", cancel=True)


def test_curves_keep_a_spike_and_a_nan_and_show_where_the_restart_went_back(tenant, restarted, page):
    page.visit(f"runs/{restarted}")

    expect(page.locator("#curves")).to_contain_text(
        re.compile(r"Attempt 2 went back from step [\d,]+ to 3,000")
    )
    until(lambda: traces(page)[-1]["x"][-1] == 5999)
    first, crosses, _ = traces(page)
    assert (first["y"][first["x"].index(1234)], crosses["x"]) == (50, [2345]) and len(first["x"]) <= 600
    expect(page.locator("#timeline .attempt .track")).to_have_count(2)
    expect(page.locator("#timeline .fault")).to_contain_text("ProgramFailed")

    with connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as client:
        loss = client.get_run(restarted).curves()[1]["loss"]
    assert [point.step for point in loss if math.isnan(point.value)] == [2345]


def test_the_log_scrolls_is_searched_by_worker_and_attempt_and_stays_text(restarted, page):
    page.visit(f"runs/{restarted}")
    lines, note = page.locator("#lines"), page.locator("#log-note")
    expect(lines).to_contain_text("step 5999")
    expect(lines).to_contain_text(MARKUP)
    assert not page.locator("main img, main b").count()
    lines.press("Home")
    expect(lines).to_contain_text("step 0 of")

    page.get_by_label("Search").fill("STEP 3456 ")
    expect(note).to_contain_text("2 of ")
    page.get_by_label("Workers").fill("1")
    page.get_by_label("Attempt").select_option("2")
    page.reload()
    expect(note).to_contain_text("1 of ")
    expect(lines).to_contain_text("[1] step 3456 of 1")

    lines.locator("a").click()
    expect(lines.locator(".chosen")).to_contain_text("step 3456 of 1")
    expect(lines).to_contain_text("step 3457 of 1")


def test_a_hang_appears_by_itself_with_its_culprit_on_every_page_and_the_run_is_driven(tenant, visitor, page):
    page.visit()
    owner = tenant.kubectl("auth", "whoami", "-o", "jsonpath={.status.userInfo.username}").stdout
    tenant.run("demo", STUCK, name="live", owner=owner)
    page.locator("#queue").get_by_role("link", name="live").click()
    expect(page.locator("#lines")).to_contain_text("stepped")
    expect(page.locator("#health")).to_contain_text("No hang, and no finding")

    page.get_by_role("link", name="Profile").click()
    page.get_by_label("Seconds").fill("0.3")
    page.keyboard.press("Enter")
    expect(page.locator("#profiles")).to_contain_text("xprof --logdir")
    assert next(visitor.downloads.rglob("*.xplane.pb")).stat().st_size
    page.get_by_role("button", name="Ask the workers now").click()
    expect(page.locator("#stacks pre").first).to_contain_text("main.py")

    [output] = tenant.storage.glob("live*/output")
    (output / "stick").touch()
    expect(page.locator("#health")).to_contain_text("At fault: worker 1")
    expect(page.locator("#stacks details").first).to_contain_text(
        re.compile("at fault.*next_batch", re.DOTALL)
    )
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#attention .concern").first).to_contain_text("HostStuck in run live")
    page.locator("#systems").get_by_role("link", name="demo").click()
    expect(page.locator(".mesh .culprit")).to_contain_text("✕ 1")
    page.get_by_label("Colour by").select_option("memory_bytes")
    expect(page.locator(".mesh .host").first).to_contain_text("Mi")
    expect(page.locator("#checks")).to_contain_text("AllReduce")
    expect(page.locator("#events tr").first).to_be_visible()

    page.visit("runs/live")
    page.get_by_role("link", name="Priority").click()
    page.get_by_label("Priority").fill("7")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_contain_text("Priority7")
    page.get_by_role("link", name="Cancel").click()
    expect(page.locator("h1")).to_have_text("Cancel live?")
    assert "belongs to" not in page.content() and not tenant.get("tpur", "live")["spec"].get("cancel")
    page.get_by_role("button", name="Cancel the run").click()
    page.get_by_role("link", name="Resume").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#health")).to_contain_text("It resumes live")


def test_runs_are_filtered_and_sorted_and_a_sweep_has_its_curves_beside_its_parameters(
    tenant, page, tmp_path
):
    program = "import sys, tpusystem\nfor n in range(5): tpusystem.report(step=n, loss=len(sys.argv[1]) + n)"
    (tmp_path / "fit.py").write_text(program)
    words = ["--name=fit", "--sweep=size=<b>big</b>,s,mid", "--", "python", "fit.py", "{size}"]
    tenant.tpu("run", "demo", *words, cwd=tmp_path)

    page.visit("runs")
    page.get_by_label("Search").fill("fit.py")
    page.get_by_label("Phase").select_option("Succeeded")
    names = page.locator("#runs tbody td:first-child")
    expect(names).to_have_text(["fit-2", "fit-1", "fit-0"])
    page.get_by_role("link", name="loss").click()
    page.reload()
    expect(names).to_have_text(["fit-1", "fit-2", "fit-0"])

    page.get_by_role("link", name="Sweeps").click()
    page.get_by_role("link", name="fit").click()
    expect(page.locator("#runs tbody td:nth-child(2)")).to_have_text(["s", "mid", "<b>big</b>"])
    until(lambda: [trace["y"][-1] for trace in traces(page)] == [5, 7, 14])
    assert "<" not in traces(page)[2]["name"]


def test_usage_shows_hours_and_cost_over_time(restarted, page):
    page.visit("usage?by=system")
    page.get_by_label("Price").fill("v6e=1")
    expect(page.locator("#over-time")).to_contain_text("There is no price for v5e")

    page.get_by_label("Price").fill("3600")

    expect(page.locator("#over-time")).to_contain_text("Cost per")
    until(lambda: any(trace["name"] == "demo" and sum(trace["y"]) > 8 for trace in traces(page, 1)))
    assert {"useful", "idle"} <= {trace["name"] for trace in traces(page)}
    expect(page.locator("#totals tbody")).to_contain_text("demo")


def test_every_page_fits_a_phone_and_follows_dark_mode(restarted, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for path in ("", "runs", "sweeps", "usage", "systems/demo", f"runs/{restarted}"):
        assert page.visit(path).ok and fits_its_width(page), path
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")


def test_a_runs_page_works_when_its_pods_and_its_system_are_gone(tenant, visitor, page):
    tenant.add_pool("v5e:2x2")
    tenant.system("brief", topology="2x2")
    tenant.finished(tenant.run("brief", RESTARTS, name="orphan"))
    tenant.kubectl("delete", "tpus", "brief")
    until(lambda: not tenant.pods("brief"))

    page.visit("runs/orphan?q=step+2500+")

    expect(page.locator("#health")).to_contain_text("brief (gone)")
    expect(page.locator("#health")).to_contain_text(MARKUP)
    expect(page.locator("#curves")).to_contain_text("first nan at step 2,345")
    expect(page.locator("#lines")).to_contain_text("step 2500 of 0")
    page.get_by_role("link", name="final/").click()
    page.get_by_role("button", name="Download final/<w> 1.bin").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download in this browser").click()
    assert download.value.path().read_bytes() == bytes(range(256))
    assert next(visitor.downloads.glob("*/orphan-*/download-1/*")).name == "<w> 1.bin"
