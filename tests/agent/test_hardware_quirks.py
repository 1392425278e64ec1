"""What GKE's TPUs and old images need of the agent, as far as a CPU can show it."""

import sys
from dataclasses import replace

import pytest

from tests.environments import run
from tpusystem.model import wire
from tpusystem.model.orders import Launch
from tpusystem_agent.supervisor.disk.paths import Paths
from tpusystem_agent.supervisor.starting import variables

LAUNCH = Launch(0, 2, 0, 1, 0, wire.pack_hosts(["10.0.0.1", "10.0.0.2"]), "10.0.0.1:8482", 8, 60, 5)
REFUSED_ALONE = """
import jax
from tpusystem_agent.launchers.runtime import checks
from tpusystem_agent.launchers.runtime.checker import Checker

checker, compile_check = Checker(jax.local_devices(), jax.devices(), None, slices=2), checks.compile_check

def as_outside_slice_0(check, devices):
    if devices is checker._local:
        raise jax.errors.JaxRuntimeError("INTERNAL: RET_CHECK failure: Slice is empty")
    return compile_check(check, devices)

checks.compile_check = as_outside_slice_0
for _ in range(2):
    print(*checker.check_alone(), "|", *sorted(checker.check_together()))
"""


@pytest.mark.parametrize(
    ("changes", "addresses"),
    [
        ({"generation": "tpu7x"}, "10.0.0.1:8471,10.0.0.2:8471"),
        (
            {"generation": "tpu7x", "hosts": wire.pack_hosts(["fd00::1", "fd00::2"])},
            "[fd00::1]:8471,[fd00::2]:8471",
        ),
        ({"generation": "tpu7x", "hosts": wire.pack_hosts(["10.0.0.1"])}, None),
        ({"generation": "v6e"}, None),
    ],
)
def test_only_a_tpu7x_slice_of_several_hosts_gets_process_addresses(
    monkeypatch, tmp_path, changes, addresses
):
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES", "localhost:8471")
    monkeypatch.setenv("TPU_PROCESS_ADDRESSES_PATH", "/etc/addresses")
    paths = Paths(tmp_path)

    given = variables.for_every_child(paths) | variables.for_launch(replace(LAUNCH, **changes), paths)

    assert given.get("TPU_PROCESS_ADDRESSES") == addresses
    assert given.get("TPU_PROCESS_PORT") == (addresses and "8471")
    assert "TPU_PROCESS_ADDRESSES_PATH" not in given


@pytest.mark.slow
def test_a_hosts_own_checks_run_over_all_devices_when_the_compiler_refuses_them_alone():
    assert run(sys.executable, "-c", REFUSED_ALONE).stdout.splitlines() == ["| AllReduce Matmul"] * 2


def test_too_old_a_jax_is_refused_by_its_version(new_pod, tmp_path):
    (tmp_path / "jax.py").write_text('__version__, __version_info__ = "0.5.3", (0, 5, 3)')

    pod = new_pod.start(before_main=f"sys.path.insert(0, {str(tmp_path)!r})")
    fault = pod.wait(lambda report: report.fault).fault

    assert fault.reason == "JaxMissing"
    assert fault.message.endswith("it is 0.5.3, and 0.6.1 or later is needed")
