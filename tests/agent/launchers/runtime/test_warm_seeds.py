"""A Warm program gets the random numbers that it would get Fresh, or is told why not."""

import pytest

from tests.agent.pod import Pod
from tpusystem.model.reports import Reason

pytestmark = pytest.mark.slow

PACKAGES = {
    "quiet": "",
    "shuffler": "import random; random.random()",
    "sampler": "import numpy; numpy.random.rand()",
    "bundle": "import shuffler, quiet, sampler",
    "on_top": "import shuffler",
    "seeder": "import numpy, random; numpy.random.seed(5); random.seed(5)",
    "seeds_then_sampler": "import numpy; numpy.random.seed(5); import sampler",
}
SEED = "np.random.seed(0); random.seed(0)"


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    (packages := tmp_path_factory.mktemp("packages") / "__pycache__").mkdir()
    for name, text in PACKAGES.items():
        packages.with_name(f"{name}.py").write_text(text)
    with Pod(tmp_path_factory.mktemp("pod"), PYTHONPATH=str(packages.parent)) as pod:
        pod.preload = ("bundle", "on_top", "seeder", "seeds_then_sampler")
        yield pod.start()


def run(pod, lines, warm=True):
    main = f"import random, numpy as np\n{lines}\nprint(np.random.rand())\nprint(random.random())"
    return pod.run("python", "main.py", files={"main.py": main}, warm=warm)


@pytest.mark.parametrize(
    ("lines", "generator", "module"),
    [
        (f"{SEED}; import sampler", "numpy.random", "sampler"),
        (f"{SEED}; import on_top", "random", "on_top"),
        ("import seeds_then_sampler", "numpy.random", "seeds_then_sampler"),
    ],
)
def test_a_seed_before_an_import_that_draws_fails_the_run_by_name(pod, lines, generator, module):
    result = run(pod, lines)

    fault = result.report.fault
    assert (fault.reason, result.out) == (Reason.START_FAILED, [])
    assert f"`{generator}`" in fault.message and f"Seed after `import {module}`" in fault.message


def test_a_seed_before_jax_gives_no_other_numbers(pod):
    """Not every version of JAX draws as it is imported."""
    warm, fresh = (run(pod, f"{SEED}; import jax", warm) for warm in (True, False))

    if fault := warm.report.fault:
        assert fault.reason is Reason.START_FAILED and "Seed after `import jax`" in fault.message
    else:
        assert warm.out == fresh.out


@pytest.mark.parametrize(
    "lines",
    [
        f"import jax, shuffler; {SEED}; import jax.numpy, on_top",
        f"{SEED}; import quiet, opt_einsum, ml_dtypes, numpy.random",
        f"np.random.rand(5000); random.random(); import jax, bundle; {SEED}",
        "import seeder",
    ],
)
def test_other_programs_get_the_same_numbers_as_fresh(pod, lines):
    warm, fresh = (run(pod, lines, warm) for warm in (True, False))

    assert (warm.report.fault, warm.out) == (None, fresh.out)


def test_a_program_that_seeds_nothing_gets_new_numbers_each_time(pod):
    first, second = (run(pod, "import bundle").out for _ in range(2))

    assert len({*first, *second}) == 4
