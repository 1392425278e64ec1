"""Checks the README and the manual for what MkDocs does not: commands, manifests, and links from outside."""

import re
import shlex
import textwrap
from itertools import takewhile

import pytest
import typer
import yaml

from tests.environments import ROOT
from tpusystem.api.common import API_VERSION, GROUP
from tpusystem.api.system_spec import SystemSpec
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.app import app
from tpusystem_cli.manifests.planning import Plans, add_to_plans

OUTSIDE_THE_MANUAL = sorted(ROOT.glob("*.md"))
PAGES = [*OUTSIDE_THE_MANUAL, *sorted(ROOT.glob("docs/**/*.md"))]

HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?[^\n]*\n(.*?)^\1$", re.DOTALL | re.MULTILINE)
OUR_PROGRAM = re.compile(
    r"(?:^|[(;|&]|\b(?:do|then|if|until) ) *(?:\w+=\S* +)*(?:kubectl tpu|(?:\S*bin/)?tpusystem) ",
    re.MULTILINE,
)
OPERATORS = "();<>|&\n"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(text, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in found]


def our_commands(text):
    """The arguments of every `kubectl tpu` and `tpusystem` in the page's scripts and after its prompts."""
    sessions = "".join(blocks(text, "console")).replace("\\\n", " ")
    for block in [*blocks(text, "sh"), *re.findall(r"^\$ (.*)", sessions, re.MULTILINE)]:
        script = HERE_DOCUMENT.sub("", block).replace("\\\n", " ")
        for start in OUR_PROGRAM.finditer(script):
            rest = re.sub(r"\$\([^()]*\)", "substituted", script[start.end() :]).replace(" 2>", " >")
            words = shlex.shlex(rest, posix=True, punctuation_chars=OPERATORS)
            words.whitespace, words.whitespace_split, words.commenters = " ", True, ""
            yield list(takewhile(lambda word: not word.startswith(("#", *OPERATORS)), words))


def parse(words):
    """Raises what the CLI would for a wrong command line, and runs nothing."""
    command, context = typer.main.get_command(app), None
    while hasattr(command, "resolve_command"):
        context = command.context_class(command, parent=context, **command.context_settings)
        _, words, _ = command.make_parser(context).parse_args(list(words))
        if not words:
            return
        _, command, words = command.resolve_command(context, words)
    try:
        command.make_context(command.name, words, parent=context)
    except typer.Exit as after_help:
        assert after_help.exit_code == 0


def check_manifests(text):
    """Returns how many there are. A block with only a `spec` must be part of a system or a run."""
    scripts = "".join(blocks(text, "sh"))
    written = [body for _, body in HERE_DOCUMENT.findall(scripts) if f"apiVersion: {GROUP}/" in body]
    plans = Plans()
    for block in [*blocks(text, "yaml"), *written]:
        for document in yaml.safe_load_all(block):
            if isinstance(document, dict) and document.get("kind") in ("TPUSystem", "TPURun"):
                add_to_plans(document, plans)
            elif isinstance(document, dict) and document.keys() == {"spec"}:
                add_to_plans(completed(document["spec"]), plans)
    return len(plans.systems) + len(plans.runs)


def completed(spec):
    if spec.keys() <= {field.alias for field in SystemSpec.model_fields.values()}:
        kind, rest = "TPUSystem", {} if "accelerator" in spec else {"accelerator": "v5e", "topology": "4x4"}
    else:
        destination = {} if "systemSelector" in spec else {"system": "demo"}
        kind, rest = "TPURun", {"command": ["python", "train.py"], **destination}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "part"}, "spec": rest | spec}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    refused = []

    for words in our_commands(page.read_text()):
        try:
            parse(words)
        except Exception as error:
            refused.append(f"{shlex.join(words)}: {error}")

    assert refused == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_pages_manifests_are_valid(page):
    text = page.read_text()

    assert check_manifests(text) >= len(re.findall(r"^ *kind: TPU(?:System|Run)$", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("kubectl tpu stauts", "No such command"),
        ("A=1 kubectl tpu run demo \\\n  --prime -- python x.py  # it's short", "No such option"),
        ('eval "$(tpusystem sandbox env --shell)"', "No such option"),
        ("cd x && .venv/bin/tpusystem -n a run demo --priority high -- ls | tee log", "valid int"),
    ],
)
def test_a_wrong_command_would_be_noticed(script, complaint):
    (words,) = our_commands(f"```sh\n{script}\n```")

    with pytest.raises(Exception, match=complaint):
        parse(words)


@pytest.mark.parametrize("spec", ["{spareSlice: 1}", "{accelerator: v5e, topology: 3x3}", "{start: Hot}"])
def test_a_wrong_manifest_would_be_noticed(spec):
    with pytest.raises(InvalidSpec):
        check_manifests(f"```yaml\nspec: {spec}\n```")


def test_the_make_targets_that_the_pages_name_exist():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    texts = [page.read_text() for page in PAGES if page.name != "CHANGELOG.md"]
    scripts = "".join(block for text in texts for block in blocks(text, "sh"))
    named = {*re.findall(r"`make ([\w-]+)", "".join(texts)), *re.findall(r"(?m)^make ([\w-]+)", scripts)}

    assert {"demo", "test"} <= named <= targets


@pytest.mark.parametrize("page", OUTSIDE_THE_MANUAL, ids=name_of)
def test_links_from_outside_the_manual_lead_somewhere(page):
    without_code = re.sub(r"`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
