import pytest

from tpusystem.model.reports import FIRST_IMPORTS_LIMIT
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.supervisor.starting.priming.step_text import decoded, encoded

STEPS = (
    Step("jax", variables=(("JAX_ENABLE_X64", "1"), ("NAME", "two\nlines\u2028é"), ("GONE", None))),
    Step(
        "flax", jax_options=(("jax_debug_nans", True),), warning_filters=(("ignore", "", "Warning", "", 0),)
    ),
    Step("optax"),
)


def test_steps_reach_a_spare_unchanged():
    assert decoded(encoded(STEPS)) == STEPS


def test_of_too_many_steps_the_first_are_sent():
    steps = tuple(Step(f"package_{number}") for number in range(2000))

    text = encoded(steps)

    assert FIRST_IMPORTS_LIMIT - 20 < len(text) <= FIRST_IMPORTS_LIMIT
    assert decoded(text) == steps[: text.count("\n")]


@pytest.mark.parametrize("line", ['["cut', "[]", "7", "[7]", '["a",7]', '["a",[],[],[],[]]', "[" * 5000])
def test_no_step_follows_a_damaged_line(line):
    assert decoded(f'["jax"]\n{line}\n["flax"]\n') == (Step("jax"),)
