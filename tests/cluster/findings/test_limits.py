"""Memory and disk that run out, under the sandbox's kubelet."""

import re

import pytest

DOWNLOADS = """
import os, pathlib, time
cache = pathlib.Path.home() / ".cache/models"
cache.mkdir(parents=True, exist_ok=True)
# Written without a name, so that the folder is never measured with a part of it.
with open(os.open(cache, os.O_TMPFILE | os.O_WRONLY), "wb") as file:
    file.write(os.urandom(1 << 20) * 40)
    file.flush()
    folder, name = os.open(cache, os.O_RDONLY), os.environ["TPUSYSTEM_RUN_NAME"]
    os.link(f"/proc/self/fd/{file.fileno()}", name, dst_dir_fd=folder)
time.sleep(int(os.environ["SECONDS"]))
"""
CREEPS = """
import time
kept = []
while True:
    kept.append(b"x" * (2 << 20))
    time.sleep(0.2)
"""


def limited(tenant, limits):
    tenant.add_pool("v5e:2x2")
    template = {"spec": {"containers": [{"name": "worker", "resources": {"limits": limits}}]}}
    tenant.system("small", "v5e", "2x2", template=template)
    tenant.ready("small")


def test_an_eviction_names_the_largest_folder_and_the_run_that_left_half_of_it(tenant):
    limited(tenant, {"ephemeral-storage": "70Mi"})

    first, second = (
        tenant.finished(tenant.run("small", DOWNLOADS, name, env=[{"name": "SECONDS", "value": seconds}]))
        for name, seconds in (("first", "0"), ("second", "600"))
    )

    assert (first["phase"], first.get("findings"), second["reason"]) == ("Succeeded", None, "OutOfDisk")
    [finding] = second["findings"]
    words = "/.cache/models (80.0 MiB, of which earlier runs left 40.0 MiB, mostly first)"
    assert words in finding["message"]


@pytest.mark.long
def test_memory_that_creeps_is_found_before_the_kill_and_explains_it(tenant):
    limited(tenant, {"memory": "700Mi"})

    run = tenant.run("small", CREEPS)
    before = tenant.wait(run, lambda status: "findings" in status, kind="tpur")
    after = tenant.finished(run)

    assert (before["phase"], before["findings"][0]["reason"]) == ("Running", "MemoryGrowing")
    assert re.search(
        r"MiB a second\. At .* of 700.0 MiB, that leaves about \d+ s", before["findings"][0]["message"]
    )
    assert after["reason"] == "OutOfMemory" and "no sudden spike" in after["findings"][0]["message"]
