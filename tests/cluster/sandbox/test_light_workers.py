from tests.cluster.tenant import until, workers


def test_light_workers_take_a_system_through_its_whole_life(tenant, light_workers):
    tenant.add_pool("tpu7x:4x4x4", kubelet=False)
    tenant.system("light", "tpu7x", "4x4x4")
    status = tenant.ready("light")

    assert status["simulated"]
    assert status["topology"]["meshShape"] == [4, 4, 4, 2]
    assert len({tuple(worker["origin"]) for worker in workers(status)}) == 16

    pods = tenant.pod_uids("light")
    tenant.edit("light", initializeToken="again")
    tenant.ready("light", after_epoch=status["epoch"])
    assert tenant.pod_uids("light") == pods

    assert tenant.finished(tenant.run("light", "pass", start="Warm"))["phase"] == "Succeeded"

    run = tenant.run("light", command=["hang", "11"])
    tenant.wait(run, lambda status: "progress" in status, kind="tpur")
    assert "Worker 11 " in tenant.tpu("why", run, check=False).stdout

    tenant.edit("light", state="Shutdown")
    until(lambda: not tenant.pods("light"))
    assert "lastFailure" not in tenant.status("light")
