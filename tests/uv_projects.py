"""A uv project on disk, whose packages build with no index."""

import os

from tests.environments import run
from tests.package_index import UV

# Like the usual ones, it points an editable install at src, and copies src otherwise.
BACKEND = """
import os, pathlib, re, zipfile
def wheel(folder, files):
    text = open("pyproject.toml").read()
    name = re.search('name = "(.*)"', text)[1]
    info = f"{name}-0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 0\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{name}_flavour.py"] = f"VERSION = {os.environ.get('FLAVOUR')!r}"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{name}-0-py3-none-any.whl", "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return f"{name}-0-py3-none-any.whl"
def build_wheel(folder, *_, **__):
    return wheel(folder, {path.name: path.read_text() for path in pathlib.Path("src").glob("*.py")})
def build_editable(folder, *_, **__):
    os.listdir("src")
    return wheel(folder, {f"{pathlib.Path.cwd().name}.pth": f"{pathlib.Path('src').resolve()}\\n"})
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
NOTHING_OF_THE_MACHINES = {
    "UV_PYTHON_DOWNLOADS": "never",
    "PIP_CONFIG_FILE": os.devnull,
    "PIP_FIND_LINKS": "",
}


class Project:
    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        folder.mkdir(parents=True)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def declare(self, *dependencies, more=""):
        head = f'[project]\nname = "{self.folder.name}"\nversion = "0"\nrequires-python = ">=3.10"\n'
        self.write(
            "pyproject.toml",
            f"{head}dependencies = {list(dependencies)}\n{more}\n{self.index.as_the_default()}",
        )

    def add_package(self, folder, says):
        name = folder.rpartition("/")[2]
        self.write(f"{folder}/pyproject.toml", f'[project]\nname = "{name}"\nversion = "0"\n{BUILD_SYSTEM}')
        self.write(f"{folder}/backend.py", BACKEND)
        self.write(f"{folder}/src/{name}.py", f"VERSION = {says!r}")

    def uv(self, *arguments, **variables):
        environment = os.environ | NOTHING_OF_THE_MACHINES | {"UV_NO_CACHE": "1"} | variables
        run(UV, *arguments, cwd=self.folder, env=environment)

    def files(self):
        paths = (
            path for path in self.folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts
        )
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}
