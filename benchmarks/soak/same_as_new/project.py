"""A user's project, whose program shows all that a shortcut could change, and the packages of its image."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

BEGIN = "the program begins"
AHEAD = "imported ahead:"
OUTPUT_FOLDER = "output folder:"
SECRET_MARK = "marked-secret-"

IMAGE = {
    "toolkit": """
import os, random, sys
ORIGIN = "the image"
AHEAD = "-c" in sys.orig_argv
SEEN = os.environ.get("SETTING"), os.path.exists("toolkit.rc") and open("toolkit.rc").read()
try:
    from toolkit_plugin import NAME as PLUGIN
except ImportError:
    PLUGIN = None
REGISTRY = []
os.environ.setdefault("TOOLKIT_MODE", "usual")
print("toolkit is imported")
""",
    "extension": "import toolkit\ntoolkit.REGISTRY.append('extension')",
    "shuffler": "import random\nrandom.random()",
    "doubles": "import jax\njax.config.update('jax_enable_x64', True)",
}
"""The image's modules, by name. On import they do what real packages do."""

_REPORT = f"""
import hashlib, os, pathlib, random, re, sys

def digest(data):
    return hashlib.sha256(data).hexdigest()[:12]

def report(main, files):
    import model
    print("model", model.VALUE, "in", pathlib.Path.cwd().name)
    sent = (path for path in sorted(files.rglob("*")) if path.is_file() and path.suffix != ".pyc")
    print({{str(path.relative_to(files)): digest(path.read_bytes()) for path in sent}})
    names = "SETTING TOOLKIT_MODE REV JAX_ENABLE_X64 JAX_DEFAULT_PRNG_IMPL TF_CPP_MIN_LOG_LEVEL".split()
    print({{name: os.getenv(name) for name in names}}, digest(os.getenv("TOKEN", "").encode()))
    secrets = set(re.findall({SECRET_MARK!r} + "[a-z]+", open("/proc/self/environ").read()))
    print("other runs' secrets:", len(secrets - {{os.getenv("TOKEN")}}))
    print(__debug__, os.getenv("PYTHONHASHSEED") and hash("text"), "seeded" in main and random.random())
    if "numpy_seeded" in main:
        print(main["numpy"].random.permutation(8))
    if toolkit := main.get("toolkit"):
        print(toolkit.ORIGIN, toolkit.SEEN, toolkit.PLUGIN, toolkit.REGISTRY)
        print({AHEAD!r}, toolkit.AHEAD, file=sys.stderr)
    if greeting := main.get("greeting"):
        print("greeting", greeting.TEXT)
    if (built := pathlib.Path(os.getenv("VIRTUAL_ENV", "/none"), "built")).exists():
        print("built", digest(built.read_bytes()))
    if matplotlib := main.get("matplotlib"):
        print("lines", matplotlib.rcParams["lines.linewidth"])
    if optax := main.get("optax"):
        print("optax", optax.__version__)
    weights = "none"
    if jax := main.get("jax"):
        jax.distributed.initialize()
        weights = jax.jit(lambda: jax.random.normal(jax.random.key(0), (2,)) * model.VALUE)()
        weights = f"{{weights.dtype}} {{weights.tolist()}} {{jax.config.jax_default_matmul_precision}}"
    with open(main["LOG"], "a") as log:
        print(weights, file=log)
    print({OUTPUT_FOLDER!r}, os.environ["TPUSYSTEM_OUTPUT_DIR"], file=sys.stderr)
    # None of this may reach the next run.
    (files / "scratch").write_text("left behind")
    (files / "model.py").write_text("VALUE = 0")
"""
_MAIN = f"""
import os, sys
print({BEGIN!r}, file=sys.stderr)
FILES = os.getcwd()
LOG = os.environ["TPUSYSTEM_OUTPUT_DIR"] + "/log-" + os.environ["TPUSYSTEM_RANK"]
{{lines}}
import pathlib, report
report.report(globals(), pathlib.Path(FILES))
"""


@dataclass(frozen=True)
class ProjectRun:
    """Describes a run, except for its start mode."""

    imports: tuple[str, ...]
    """The lines that the program begins with."""
    files: Mapping[str, bytes] = field(default_factory=lambda: {"model.py": b"VALUE = 1"})
    arguments: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    requirements: str | None = None
    setup: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    """Why Warm may refuse it. The message has to name one."""

    @property
    def command(self) -> tuple[str, ...]:
        return "python", "main.py", *self.arguments

    @property
    def all_files(self) -> dict[str, bytes]:
        main = _MAIN.replace("{lines}", "\n".join(self.imports))
        return {"main.py": main.encode(), "report.py": _REPORT.encode(), **self.files}


def install_image(folder: Path) -> None:
    # Otherwise the first import would make this folder, which looks like a change of packages.
    (folder / "__pycache__").mkdir(parents=True)
    for name, text in IMAGE.items():
        (folder / f"{name}.py").write_text(text)


def wheel(text: str) -> bytes:
    """Builds a wheel of `greeting`. Its version is always 1.0, whatever its text."""
    info = "greeting-1.0.dist-info"
    files = {
        "greeting.py": f"TEXT = {text!r}\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()
