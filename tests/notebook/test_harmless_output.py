"""What a notebook is given of a host's display."""

import html
import io
import re
import sys

import pytest

from tpusystem.client.session.errors import RemoteError
from tpusystem.client.session.listener import Display, Listener
from tpusystem.notebook.listener import NotebookListener

TABLE = (
    '<div><style scoped="">.dataframe tbody > tr { color: red; }</style><table border="1" class="dataframe">'
    '<tr style="text-align: right;"><th>a &lt; b</th></tr></table><a href="https://example.com/">x</a>'
    '<img src="data:image/png;base64,AAAA"></div>'
)


class Notebook(NotebookListener):
    def publish(self, display):
        self.shown = display


def shown(data, metadata=None):
    (notebook := Notebook()).display(Display(data, metadata or {}))
    return notebook.shown


@pytest.mark.parametrize(
    "data",
    [
        {"text/html": TABLE, "text/plain": "a table"},
        {"image/png": "AAAA\n", "application/json": {"a": [1]}},
        {"text/markdown": "# A [link](https://example.com), 1 < 2 and $x^2$"},
        {"text/latex": r"$\frac{a}{b}$"},
    ],
)
def test_text_tables_and_pictures_stay_as_they_are(data):
    assert shown(data).data == data


@pytest.mark.parametrize(
    "page",
    [
        "<script>f()</script>",
        "<img src=x onerror=f()>",
        '<a href=" JavaScript:f()">x</a>',
        '<a href="&#106;avascript:f()">x</a>',
        "<svg><script>f()</script></svg>",
        '"></iframe><script>f()</script>',
        "<style><img src=x onerror=f()></style>",
        "<style/>&lt;/style&gt;&lt;script&gt;f()",
        '<span data-commandlinker-command="terminal:create-new">x</span>',
        r"$\hr<!-- -->ef{javascript:f()}{x}$",
    ],
)
def test_html_that_could_run_a_script_goes_whole_into_a_sandboxed_frame(page):
    found = re.fullmatch(
        r'<iframe sandbox="allow-scripts" style="[^"]*" srcdoc="([^"<>]*)"></iframe>',
        shown({"text/html": page}).data["text/html"],
    )

    assert html.unescape(found[1]) == page


@pytest.mark.parametrize(
    "page", ["<!--><script>f()</script>-->", "<![CDATA[><script>f()</script>]]>", "<b <script"]
)
def test_what_parsers_disagree_about_is_never_passed_on(page):
    assert "<script" not in shown({"text/html": page}).data["text/html"]


@pytest.mark.parametrize(
    "data",
    [
        {"text/markdown": "<script>f()</script>"},
        {"text/markdown": "[x](javascript:f())"},
        {"text/markdown": "[x]\n\n[x]: javascript:f()"},
        {"text/latex": r"\href{javascript:f()}{x}"},
        {"image/svg+xml": "<svg onload='f()'/>"},
    ],
)
def test_other_formats_that_could_become_text_or_a_picture(data):
    [(kind, page)] = shown(data).data.items()

    assert kind == "text/html"
    assert re.fullmatch(r'<pre>[^<]*</pre>|<img src="data:[^"]*">|<iframe sandbox[^<]*</iframe>', page)


@pytest.mark.parametrize(
    "data", [{"application/javascript": "f()"}, {"image/png": '"><script>'}, {"text/html": ["<script>"]}]
)
def test_the_rest_is_left_out_and_named(data):
    [(kind, text)] = shown(data).data.items()

    assert kind == "text/plain"
    assert f"does not show {next(iter(data))}" in text


def test_of_metadata_only_a_pictures_size_is_kept():
    metadata = {"image/png": {"width": 5, "height": '" onload="f()'}, "text/html": {"isolated": True}}

    assert shown({"image/png": "AAAA"}, metadata).metadata == {"image/png": {"width": 5}}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_takes_no_orders_from_output_displays_or_errors(monkeypatch):
    text = "a\x1b]52;c;AAAA\x07b\x1b[6n"
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())

    Listener().output(text, is_error=False)
    Notebook().output(text, is_error=False)

    assert terminal.getvalue() == "abab"
    assert str(RemoteError(text)) == shown({"text/plain": text}).data["text/plain"] == "ab"
