"""Without storage, a download may be the only copy."""

from playwright.sync_api import expect

from tests.cluster.tenant import until

WRITES = """
import os, pathlib
worker = os.environ["TPU_WORKER_ID"].encode()
pathlib.Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "same.bin").write_bytes(worker + os.urandom(100_000))
"""


def test_no_download_replaces_another_and_each_workers_own_releases_the_pods(module_tenant, visitor, page):
    module_tenant.add_pool("v5e:2x4")
    module_tenant.system("demo")
    first = module_tenant.finished(module_tenant.run("demo", WRITES, name="both"))["outputWorker"]
    page.visit("runs/both")

    page.get_by_role("button", name="Download all outputs").click()
    expect(page.locator("#outputs .job")).to_contain_text("wrote another")
    page.get_by_role("button", name="each worker's own").click()
    expect(page.locator("#outputs .job").first).to_contain_text("download-2")

    [folder] = visitor.downloads.glob("*/both-*")
    assert (folder / "download-1" / "same.bin").read_bytes()[:1] == first.encode()
    assert sorted(path.read_bytes()[:1] for path in folder.glob("download-2/*/same.bin")) == [b"0", b"1"]
    until(lambda: "heldOutputs" not in module_tenant.status("both", "tpur"))
