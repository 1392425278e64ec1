"""A uv project whose environment has about as many files as a trainer's, and which needs no index."""

import zipfile
from pathlib import Path

_PACKAGES, _FOLDERS, _MODULES = 60, 25, 10
INSTALLED_FILES = _PACKAGES * _FOLDERS * _MODULES


def write_project(folder: Path) -> Path:
    (folder / "wheels").mkdir(parents=True)
    names = [f"package{number}" for number in range(_PACKAGES)]
    for name in names:
        notes = f"{name}-1.dist-info"
        files = {f"{name}/part{at // _MODULES}/module{at}.py": "" for at in range(_FOLDERS * _MODULES)}
        files[f"{notes}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        files[f"{notes}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{notes}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{notes}/RECORD"])
        with zipfile.ZipFile(folder / "wheels" / f"{name}-1-py3-none-any.whl", "w") as wheel:
            for path, text in files.items():
                wheel.writestr(path, text)
    project = (
        f'[project]\nname = "trainer"\nversion = "0"\nrequires-python = ">=3.10"\ndependencies = {names}\n'
    )
    (folder / "pyproject.toml").write_text(f'{project}[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n')
    return folder
