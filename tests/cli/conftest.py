import io
import logging
import sys
import warnings
from types import SimpleNamespace

import pytest

from tpusystem_cli.main import main


@pytest.fixture
def tpu(capsys, monkeypatch, tmp_path):
    """Runs the CLI in this process, in an empty folder and with no cluster configured."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    # Under `python -m pytest`, Typer would take that for the program's name.
    monkeypatch.setattr(sys.modules["__main__"], "__package__", None)
    monkeypatch.chdir(tmp_path)

    def call(*args, input=b"", program="tpusystem"):
        monkeypatch.setattr(sys, "argv", [program, *map(str, args)])
        content = input.encode() if isinstance(input, str) else input
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        with pytest.raises(SystemExit) as ending, warnings.catch_warnings():
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ending.value.code, out=out, err=err)

    return call
