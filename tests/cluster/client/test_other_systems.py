"""The CLI against a real cluster, without what Windows or macOS lacks. It still runs on Linux."""

import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cli import other_systems
from tests.cluster.tenant import PATIENCE

SCRIPT = """\
#!/bin/sh
echo "got $(cat) →"
echo lower > "$TPUSYSTEM_OUTPUT_DIR/name"
echo upper > "$TPUSYSTEM_OUTPUT_DIR/NAME"
echo colon > "$TPUSYSTEM_OUTPUT_DIR/12:30"
"""


@pytest.fixture(scope="module")
def tenant(module_tenant):
    pool = module_tenant.add_pool("v5e:1x1")
    module_tenant.system("demo", topology="1x1", nodePools=[pool])
    module_tenant.ready("demo")
    return module_tenant


def cli(tenant, system, folder, *words):
    arguments = other_systems.command(system, "-n", tenant.namespace, *words)
    variables = tenant.sandbox.environment() | {"XDG_CACHE_HOME": str(folder.parent / "cache")}
    return {"args": arguments, "env": variables, "cwd": folder, "encoding": "utf-8"}


@pytest.mark.parametrize(("system", "colon"), [("win32", "12%3A30"), ("darwin", "12:30")])
def test_a_run_gets_its_code_and_input_and_its_results_come_back(tenant, tmp_path, system, colon):
    def tpu(*words, input=""):
        options = cli(tenant, system, project, *words)
        done = subprocess.run(**options, input=input, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    (project := tmp_path / "project").mkdir()
    (project / "job.sh").write_text(SCRIPT, encoding="utf-8")
    (project / "job.sh").chmod(0o644 if system == "win32" else 0o755)

    assert tpu("run", "demo", "-i", "--", "./job.sh", input="words").stdout == "got words →\n"
    assert "Saved" in tpu("cp", "demo:", "out").stderr
    files = {path.name: path.read_text() for path in (project / "out").iterdir()}
    assert files.pop(colon) == "colon\n"
    assert sorted(files.values()) == ["lower\n", "upper\n"]
    assert sorted(map(str.lower, files)) == ["name", "name~2"]
    assert tpu("exec", "demo", "-i", "--", "cat", input="x" * 300_000).stdout == "x" * 300_000


def test_windows_forwards_a_port(tenant, tmp_path):
    server = ["python", "-u", "-m", "http.server", "8123", "--bind", "127.0.0.1"]
    run = tenant.run("demo", command=server, files={"page": "served"})
    tenant.wait_for_output("demo", "Serving HTTP")

    options = cli(tenant, "win32", tmp_path, "port-forward", run, ":8123")
    with subprocess.Popen(**options, stdout=subprocess.PIPE) as forwarding:
        try:
            address = forwarding.stdout.readline().split()[1]
            with build_opener(ProxyHandler({})).open(f"{address}/page", timeout=PATIENCE) as answer:
                assert answer.read() == b"served"
        finally:
            forwarding.kill()
            tenant.edit(run, kind="tpur", cancel=True)
