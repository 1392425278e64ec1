import io
import json
import zipfile
from pathlib import Path

import pytest

from tests.environments import Environment
from tpusystem_operator.manifests import bundle

# With these, and with no network besides, libtpu cannot ask a metadata server what it runs on.
OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "NO_GCE_CHECK": "true",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}
REFUSED = "the package index does not serve libtpu"


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.getreports("skipped") if REFUSED in str(report.longrepr)]
    if skipped:
        terminalreporter.section("THE HARDWARE PATH WAS NOT CHECKED", sep="!", yellow=True, bold=True)
        terminalreporter.line(f"{len(skipped)} skipped because {REFUSED}.")
        terminalreporter.line("Before a release, run `pytest tests/hardware` with an index that does.")


@pytest.fixture(scope="session")
def with_libtpu(tmp_path_factory):
    """Runs a probe from this folder with the real libtpu and the agent's zip, and returns its JSON."""
    environment = Environment(tmp_path_factory.mktemp("libtpu") / "venv").install("jax")
    # JAX goes first and alone, so that a refusal of libtpu cannot hide a fault of its own.
    environment.run(environment.python, "-c", "import jax")
    if not environment.install_unless_refused("libtpu", "jax[tpu]"):
        pytest.skip(REFUSED)
    agent, answer = environment.folder / "agent", environment.folder / "answer.json"
    zipfile.ZipFile(io.BytesIO(bundle.agent().data)).extractall(agent)
    own = OFFLINE | {"PYTHONPATH": str(agent), "TPU_LOG_DIR": str(environment.folder)}

    def probe(name, *arguments, **variables):
        command = [environment.python, Path(__file__).with_name(name), answer, *arguments]
        environment.run("unshare", "-rn", *command, variables=own | variables)
        return json.loads(answer.read_text())

    return probe
