"""Who gets in, and what the pages say when something is missing."""

import http.client
import json
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from benchmarks.browser import dashboard
from tests.cluster.dashboard.relay import Relay
from tests.cluster.dashboard.visitor import Visitor
from tests.cluster.tenant import manifest, until


def ask(visitor, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(visitor.home).netloc)
    connection.request(method, path, body, {"Content-Type": "application/x-www-form-urlencoded", **headers})
    return connection.getresponse().status


@pytest.fixture(scope="module")
def waiting(module_tenant):
    """A run of somebody else's, for a system that does not exist."""
    run = manifest("TPURun", "theirs", {"system": "none", "command": ["true"], "owner": "team-b"})
    module_tenant.apply(run, "--as=team-b", "--as-group=system:masters")
    return module_tenant.get("tpur", "theirs")["metadata"]["uid"]


def test_the_token_works_once_and_the_cookie_only_from_this_site(module_tenant, visitor, waiting):
    home = urlsplit(visitor.home)
    [cookie] = visitor.context.cookies()
    signed_in, own = {"Cookie": f"{cookie['name']}={cookie['value']}"}, f"http://{home.netloc}"
    cancel = (f"{home.path}runs/theirs/cancel", "POST", urlencode({"uid": waiting}))

    assert cookie["httpOnly"] and home.path.startswith(cookie["path"]) and cookie["path"] != "/"
    assert ask(visitor, home.path, **signed_in) in (200, 202)
    assert {
        ask(visitor, f"/?{urlsplit(visitor.address).query}"),
        ask(visitor, home.path),
        ask(visitor, f"{home.path}runs/theirs/log"),
        ask(visitor, home.path, **signed_in, Host=f"rebound.example:{home.port}"),
        ask(visitor, *cancel, Origin=own),
        ask(visitor, *cancel, **signed_in),
        ask(visitor, *cancel, **signed_in, Origin="null"),
        ask(visitor, *cancel, **signed_in, Origin=f"http://127.0.0.1:{home.port + 1}"),
    } == {403}
    assert ask(visitor, *cancel[:2], "uid=of-an-earlier-run", **signed_in, Origin=own) == 409
    assert not module_tenant.get("tpur", "theirs")["spec"].get("cancel")


def test_the_used_address_leads_in_only_the_browser_that_used_it(visitor, page):
    page.goto(visitor.address)
    expect(page.locator("#attention")).to_be_visible()
    page.goto(
        visitor.home.replace(urlsplit(visitor.home).path.split("/")[1], "of-an-earlier-start") + "runs?q=kept"
    )
    expect(page.get_by_label("Search")).to_have_value("kept")

    stranger = visitor.browser.new_page()
    stranger.goto(visitor.address)
    expect(stranger.locator("h1")).to_have_text("This browser is not signed in")
    stranger.close()


def test_a_misspelt_namespace_is_not_shown_as_an_empty_one(page):
    page.visit()
    page.get_by_label("Namespace").fill("defualt")
    page.keyboard.press("Enter")

    expect(page.locator("#problem")).to_contain_text("There is no namespace defualt")


def test_cancelling_asks_first_and_names_another_owner(waiting, page):
    page.visit("runs/theirs")
    expect(page.locator("#timeline")).to_contain_text("No attempt has begun")

    page.get_by_role("link", name="Cancel").click()

    expect(page.locator("form.ask")).to_contain_text("It belongs to team-b.")


def test_tabs_share_one_set_of_watches(sandbox, visitor, waiting):
    def watches():
        lines = sandbox.kubectl("get", "--raw=/metrics").stdout.splitlines()
        words = ("apiserver_longrunning_requests{", 'resource="tpuruns"', 'scope="namespace"', "WATCH")
        return sum(float(line.rpartition(" ")[2]) for line in lines if all(word in line for word in words))

    before, tabs = until(watches), [visitor.context.new_page() for _ in range(4)]
    for tab in tabs:
        tab.goto(f"{visitor.home}runs")
        expect(tab.locator("#runs")).to_contain_text("theirs")

    assert until(watches) <= before + 1, "one may be handing over to the next"
    for tab in tabs:
        tab.close()


def test_empty_missing_forbidden_and_disconnected_states_say_what_to_do(
    module_tenant, visitor, waiting, tmp_path
):
    kubeconfig = module_tenant.kubeconfig_for(tmp_path, "view")
    with dashboard([f"--kubeconfig={kubeconfig}"], module_tenant.sandbox.environment()) as started:
        viewer = Visitor(visitor.browser, *started)
        with viewer.tab() as page:
            page.visit()
            expect(page.locator("#systems")).to_contain_text("kubectl tpu init")
            page.visit("runs/misspelt")
            expect(page.locator("#problem")).to_contain_text("There is no run misspelt")
            page.visit("runs/theirs/cancel")
            page.get_by_role("button", name="Cancel the run").click()
            expect(page.locator("#problem")).to_contain_text("Not allowed")
            page.get_by_label("Namespace").fill("kube-system")
            page.keyboard.press("Enter")
            expect(page.locator("#problem")).to_contain_text('in the namespace "kube-system"')

            page.visit()
            viewer.process.terminate()
            expect(page.locator("#disconnected")).to_be_visible()


def test_a_page_says_that_it_is_out_of_date_while_the_cluster_is_away(
    module_tenant, visitor, waiting, tmp_path
):
    config = json.loads(module_tenant.kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
    cluster = config["clusters"][0]["cluster"]
    server = urlsplit(cluster["server"])
    with Relay(server.hostname, server.port) as relay:
        cluster |= {"server": f"https://127.0.0.1:{relay.port}", "tls-server-name": server.hostname}
        (tmp_path / "config").write_text(json.dumps(config))
        flags = [f"--kubeconfig={tmp_path / 'config'}", f"--namespace={module_tenant.namespace}"]
        with (
            dashboard(flags, module_tenant.sandbox.environment()) as started,
            Visitor(visitor.browser, *started).tab() as page,
        ):
            page.visit("runs")
            expect(page.locator("#runs")).to_contain_text("theirs")
            relay.cut()
            expect(page.locator("#banners")).to_contain_text("Out of date since")
            module_tenant.run("none", command=["true"], name="meanwhile")

            relay.is_cut = False

            expect(page.locator("#runs")).to_contain_text("meanwhile")
            expect(page.locator("#banners")).to_be_empty()
