from tpusystem_sandbox.kubelet.outside import OFFLINE, Outside


def test_pods_get_the_machines_index_and_none_of_its_other_settings(tmp_path, monkeypatch):
    (tmp_path / "mirror" / "simple").mkdir(parents=True)
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex_url = file://{tmp_path}/mirror/simple\ntarget = /elsewhere\n"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("HF_TOKEN", "mine")
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    assert Outside.of_this_machine() == Outside()

    monkeypatch.delenv(OFFLINE)
    outside = Outside.of_this_machine()

    assert outside.variables["PIP_INDEX_URL"] == f"file://{tmp_path}/mirror/simple"
    assert outside.variables["UV_DEFAULT_INDEX"] == "http://127.0.0.1:1/simple"
    assert not {"HF_TOKEN", "PIP_TARGET"} & outside.variables.keys()
    assert tmp_path / "mirror" in [mount.source for mount in outside.mounts]
