"""The oldest and the newest JAX and Python that we support, and an environment for each."""

from dataclasses import dataclass
from pathlib import Path

import tomllib

from tests.environments import OLDEST_PYTHON, ROOT, UV, conda_python, run

# Building NumPy would take longer than the tests.
_ONLY_WHEELS = "--only-binary=:all:"
_HOOKS = "tests/agent tests/program"
_FOR_THE_TESTS = (
    "cryptography hypothesis optax orbax-checkpoint psutil py-rattler pytest pytest-timeout scipy uv"
)


@dataclass(frozen=True)
class Stack:
    name: str
    python: str
    jax: str
    tests: str
    extras: tuple[str, ...] = ()

    @property
    def pins(self):
        return Path(__file__).with_name(f"{self.name}.txt")

    def install(self):
        """Returns a Python that imports this checkout. It is quick when nothing has changed."""
        folder = ROOT / ".venv" / f"python-{self.python}-jax-{self.jax}"
        python = folder / "bin" / "python"
        run(UV, "venv", "--allow-existing", "--python", conda_python(self.python), folder)
        options = ["--python", python, "--exact", "--constraint", self.pins]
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
        of_extras = (name for extra in self.extras for name in project["optional-dependencies"][extra])
        return [f"jax=={self.jax}", *project["dependencies"], *of_extras, *_FOR_THE_TESTS.split()]


def _project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


STACKS = [
    Stack("oldest", OLDEST_PYTHON, "0.6.2", _HOOKS),
    # Python's rules for certificates change too, so this one also connects as the client and the operator.
    Stack("newest", "3.15.1", "0.12.2", f"{_HOOKS} tests/versions", extras=("operator",)),
]
