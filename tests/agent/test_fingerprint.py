import pytest

from tests.client.test_tree import write
from tpusystem.model.orders import Program
from tpusystem_agent.dependencies.fingerprint import fingerprint

FILES = {
    "train.py": "",
    "deps/main.txt": "-r more.txt  # not train.py\n-e ./editable\n./copied\n",
    "deps/more.txt": "flax",
    "editable/pyproject.toml": "",
    "editable/code.py": "",
    "copied/setup.py": "",
    "copied/code.py": "",
    "setup.sh": "pip install -r extra.txt",
    "extra.txt": "",
}
UNRELATED = {"train.py", "editable/code.py"}


@pytest.mark.parametrize("edited", FILES)
def test_only_an_edit_of_what_they_name_repeats_them(tmp_path, edited):
    program = Program("run", "uid", 1, ("true",), requirements="deps/main.txt", setup=("bash", "setup.sh"))
    write(tmp_path, FILES)
    before = fingerprint(program, tmp_path, tmp_path)

    write(tmp_path, {edited: FILES[edited] + "\n"})

    assert (fingerprint(program, tmp_path, tmp_path) == before) == (edited in UNRELATED)
