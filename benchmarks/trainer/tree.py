"""A Git checkout as large as a real trainer's: the program, among sources, settings and a vocabulary."""

import compileall
import itertools
import random
import re
import shutil
import subprocess
from pathlib import Path

import benchmarks

MEBIBYTES = 30
COMMAND = ["python", "-m", "benchmarks.trainer.program.train"]

_PROGRAM = ("__init__.py", "workload.py", "trainer/__init__.py", "trainer/program")
_VOCABULARY_BYTES = 8 << 20
_USUAL_BYTES = 14_000
_FILES_IN_A_FOLDER = 15
_IGNORED = (
    "__pycache__/",
    "*.py[cod]",
    "*.so",
    "build/",
    "dist/",
    ".venv/",
    "*.egg-info/",
    "*.log",
    "/outputs",
)


class Checkout:
    def __init__(self, path: Path, seed: int) -> None:
        self.path = path
        self._edits = itertools.count(1)
        source = Path(benchmarks.__file__).parent
        (path / "benchmarks/trainer").mkdir(parents=True)
        for name in _PROGRAM:
            copy = shutil.copytree if (source / name).is_dir() else shutil.copy
            copy(source / name, path / "benchmarks" / name)
        self._fill(random.Random(seed))
        (path / ".gitignore").write_text("\n".join(_IGNORED))
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for step in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--quiet", "--message=All"]):
            subprocess.run(["git", *step], cwd=path, check=True)
        self.edit()

    @property
    def files(self) -> int:
        return subprocess.check_output(["git", "ls-files"], cwd=self.path).count(b"\n")

    def edit(self) -> None:
        """It leaves the model alone. The Job's copy has its bytecode, as an image would."""
        main = self.path / "benchmarks/trainer/program/train.py"
        main.write_text(re.sub('"edit [0-9]+"', f'"edit {next(self._edits)}"', main.read_text()))
        compileall.compile_dir(self.path / "benchmarks", quiet=2, force=True)

    def _fill(self, chance: random.Random) -> None:
        words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(5000)]

        def write(name: str, size: int) -> int:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            lines = (f"# {' '.join(chance.choices(words, k=10))}\n" for _ in range(size // 70 + 1))
            return (self.path / name).write_text("".join(lines))

        left = (MEBIBYTES << 20) - write("assets/vocabulary.txt", _VOCABULARY_BYTES)
        for number in itertools.count():
            kind = chance.choice(["library/{}.py", "library/{}.py", "tests/{}.py", "configs/{}.yaml"])
            name = kind.format(f"part_{number // (3 * _FILES_IN_A_FOLDER)}/file_{number}")
            if (left := left - write(name, int(chance.expovariate(1 / _USUAL_BYTES)))) <= 0:
                return
