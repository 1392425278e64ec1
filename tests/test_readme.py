import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tpusystem_sandbox.sandbox import Sandbox

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


@pytest.mark.cluster
def test_the_readmes_commands_work(tmp_path):
    set_up, session = re.findall(r"```sh\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    # The demo has tests of its own, and `make test` is what is running.
    for target in re.findall(r"make ([\w-]+)", set_up):
        subprocess.run(["make", "--dry-run", target], cwd=CHECKOUT, check=True, capture_output=True)
    script = session.replace(".venv", sys.prefix)
    environment = os.environ | {"TPUSYSTEM_SANDBOX": str(tmp_path / "sandbox")}

    try:
        done = subprocess.run(
            ["bash", "-ec", script], cwd=CHECKOUT, env=environment, capture_output=True, text=True
        )
    finally:
        if Sandbox.exists(tmp_path / "sandbox"):
            Sandbox(tmp_path / "sandbox").down()

    assert done.returncode == 0, done.stdout + done.stderr
    assert "weights sha256" in done.stdout
    assert re.search(r"Worker \d \(node v5e-4x4-2\)", done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    without_code = re.sub(r"`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
