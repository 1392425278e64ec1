"""Real JAX and Orbax on two slices of two hosts, and then on one."""

import re
from pathlib import Path

import pytest

from tests.program.launch import launched

pytestmark = pytest.mark.slow

SCENARIOS = Path(__file__).with_name("scenarios.py")
NAMES = re.findall(r"^def (\w+)\(\):", SCENARIOS.read_text().partition("AssertionError")[2], re.MULTILINE)
ON_FEWER = NAMES.index("the_second_slice_goes_on_alone")


def held_on(hosts, folder, names):
    def small(_rank):
        return {"JAX_NUM_CPU_DEVICES": "2"}

    with launched(
        folder, [SCENARIOS, folder, *names], "2x4", [[0] * 4] * hosts, extra_env=small
    ) as processes:
        printed = [set(re.findall(r"held: (\w+)", process.stdout.read())) for process in processes]
    errors = "\n".join(path.read_text()[-2000:] for path in sorted(folder.glob("stderr-*")))
    return {name: "" if all(name in own for own in printed) else errors for name in names}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    return held_on(4, folder, NAMES[:ON_FEWER]) | held_on(2, folder, NAMES[ON_FEWER:])


@pytest.mark.parametrize("name", NAMES)
def test_scenario(errors, name):
    assert not errors[name]
