"""The oldest and the newest JAX and Python that we support, and an environment for each."""

from dataclasses import dataclass
from pathlib import Path

import tomllib

from tests.environments import OLDEST_PYTHON, ROOT, UV, conda_python, run

# Building these would take longer than the tests.
_ONLY_WHEELS = "--only-binary=numpy,scipy"


@dataclass(frozen=True)
class Stack:
    name: str
    python: str
    jax: str
    tests: tuple[str, ...]
    packages: tuple[str, ...]
    """What it has besides the packages of the project and of its tests."""
    runs_pytest: bool = True
    """Otherwise only the processes that tests start use it."""
    lacks: tuple[str, ...] = ()
    """Tests of what its packages do not have yet."""

    @property
    def pins(self):
        return Path(__file__).with_name(f"{self.name}.txt")

    def install(self):
        """Returns a Python that imports this checkout. It is quick when nothing has changed."""
        folder = ROOT / ".venv" / f"python-{self.python}-jax-{self.jax}"
        python = folder / "bin" / "python"
        run(UV, "venv", "--allow-existing", "--python", conda_python(self.python), folder)
        # The other stack's install would touch hard links, and Primed runs would take them for changed.
        options = ["--python", python, "--link-mode=copy", "--exact", "--constraint", self.pins]
        run(UV, "pip", "install", *options, _ONLY_WHEELS, *self._requirements())
        # The project as a whole cannot be installed on the oldest Python, which only its agent supports.
        packages = _project()["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        site = run(python, "-c", "import site; print(site.getsitepackages()[0])").stdout.strip()
        Path(site, "checkout.pth").write_text("".join(f"{(ROOT / path).parent}\n" for path in packages))
        return python

    def pin(self):
        """Versions that are pinned already stay, if they can."""
        options = ["--python-version", self.python, "--no-header", "--no-annotate", "-o", self.pins]
        run(UV, "pip", "compile", *options, _ONLY_WHEELS, "-", input="\n".join(self._requirements()))

    def _requirements(self):
        project = _project()["project"]
        # Only tests on a cluster use these. Grain has no wheels for the newest Python.
        unused = ("tpusystem", "aiosmtpd", "grain", "playwright", "types-waitress")
        of_the_tests = (one for one in project["optional-dependencies"]["dev"] if not one.startswith(unused))
        of_the_sandbox = ("cryptography", "optax", "psutil", "py-rattler")
        return [f"jax=={self.jax}", *project["dependencies"], *of_the_tests, *of_the_sandbox, *self.packages]


def _project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


_HOOKS = ("tests/agent", "tests/program")

STACKS = [
    Stack(
        name="oldest",
        python=OLDEST_PYTHON,
        # Workers accept 0.6.1 too. Its collectives overtake each other on the CPU devices that tests use.
        jax="0.6.2",
        tests=_HOOKS,
        # Later releases of Orbax install beside this JAX, but fail with it.
        packages=("orbax-checkpoint==0.11.24", "pip"),
        # Tests import the operator and the client, which need Python 3.11.
        runs_pytest=False,
        lacks=("tests/agent/injected/checkpoints/test_multi_tier.py",),
    ),
    Stack(
        name="newest",
        python="3.15.1",
        jax="0.12.2",
        # Python's rules for certificates change too.
        tests=(*_HOOKS, "tests/versions"),
        packages=(
            "orbax-checkpoint",
            "pip",
            "scipy",
            *_project()["project"]["optional-dependencies"]["operator"],
        ),
    ),
]
