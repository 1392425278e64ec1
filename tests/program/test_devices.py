import json
from types import SimpleNamespace

import pytest

from tpusystem.model.topology import HostDevices
from tpusystem.program.devices import read_host

PLACES = ((2, 0, 1, 0), (2, 0, 1, 1))
CPUS = [SimpleNamespace(platform="cpu", process_index=3, device_kind="cpu", slice_index=0)] * 2


def chips(**extra):
    common = {"platform": "tpu", "process_index": 3, "device_kind": "TPU7x", **extra}
    return [SimpleNamespace(coords=chip, core_on_chip=core, **common) for *chip, core in PLACES]


@pytest.fixture
def declaration(tmp_path, monkeypatch):
    path = tmp_path / "chips.json"
    path.write_text(json.dumps({"deviceKind": "TPU v4", "coordinates": PLACES, "node": "a"}))
    monkeypatch.setenv("TPUSYSTEM_SIMULATED_CHIPS", str(path))
    return path


def test_the_slice_is_the_devices_own_or_else_the_argument():
    assert read_host(chips(), 1) == HostDevices(3, 1, "TPU7x", PLACES)
    assert read_host(chips(slice_index=0), 1).slice_index == 0


def test_cpu_devices_are_no_tpu_devices():
    assert read_host(CPUS, 0) == HostDevices(3, 0, "cpu", ())


def test_cpu_devices_take_a_declared_identity_and_chips_keep_their_own(declaration):
    assert read_host(CPUS, 1) == HostDevices(3, 1, "TPU v4", PLACES)
    assert read_host(CPUS[:1], 1).coordinates == PLACES[:1]
    assert read_host(chips(), 1).device_kind == "TPU7x"


def test_an_unreadable_declaration_is_an_error(declaration):
    declaration.write_text("{")

    with pytest.raises(RuntimeError, match="TPUSYSTEM_SIMULATED_CHIPS"):
        read_host(CPUS, 0)
