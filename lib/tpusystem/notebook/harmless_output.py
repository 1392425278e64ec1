"""Makes a display from the hosts safe to show.

Jupyter trusts the output of a cell that you ran, and a script in its page can run commands on your machine.
"""

import base64
import html
import re
from contextlib import suppress
from html.parser import HTMLParser
from typing import Any

from tpusystem.client.logs.terminal_text import without_control_codes
from tpusystem.client.session.listener import Display
from tpusystem.model.errors import listed

_TEXT, _HTML, _SVG, _JSON = "text/plain", "text/html", "image/svg+xml", "application/json"
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MARKUP = ("text/markdown", "text/latex")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]*")
# Jupyter typesets TeX in HTML too, and these commands can make a link to a script.
_ACTIVE_TEX = re.compile(r"\\(href|url|require|unicode|mmlToken)")
# Markup is also unsafe if it has a tag, a link that is not to the web, or a diagram.
_ACTIVE_MARKUP = re.compile(rf"{_ACTIVE_TEX.pattern}|<[A-Za-z/!?]|\][(:](?!\s*https?://)|mermaid")
_TAGS = frozenset(
    "a audio b blockquote br caption code col colgroup dd del details div dl dt em h1 h2 h3 h4 h5 h6 hr i "  # noqa: SIM905
    "img li mark ol p pre progress s small source span strong style sub summary sup table tbody td tfoot "
    "th thead tr u ul video".split()
)
_ATTRIBUTES = frozenset(
    "align alt border class colspan controls halign height id loop max open rowspan scope scoped span "  # noqa: SIM905
    "style title type valign value width".split()
)
_ADDRESSES = {"href": re.compile(r"https?://|#"), "src": re.compile(r"https?://|data:(image|audio|video)/")}
# Without allow-same-origin, a script in the frame cannot reach Jupyter's page or server.
_FRAME = 'sandbox="allow-scripts" style="width:100%;height:480px;border:0;resize:vertical"'


def harmless(display: Display) -> Display:
    given = display.data if isinstance(display.data, dict) else {}
    data: dict[str, Any] = {_JSON: given[_JSON]} if _JSON in given else {}
    texts = {kind: content for kind, content in given.items() if isinstance(content, str)}
    for kind, text in texts.items():
        is_picture = kind in _PICTURES and _BASE64.fullmatch(text)
        if is_picture or (kind in _MARKUP and not _ACTIVE_MARKUP.search(text)):
            data[kind] = text
        elif kind in _MARKUP:
            data[_HTML] = _harmless_html(f"<pre>{html.escape(text)}</pre>")
    if _HTML in texts:
        data[_HTML] = _harmless_html(texts[_HTML])
    elif _SVG in texts:
        # An SVG that is the source of an image cannot run scripts.
        encoded = base64.b64encode(texts[_SVG].encode(errors="replace")).decode()
        data[_HTML] = f'<img src="data:{_SVG};base64,{encoded}">'
    plain = [texts[_TEXT]] if _TEXT in texts else []
    if not data and (left_out := sorted(given.keys() - {_TEXT})):
        plain.append(f"[A session does not show {listed(left_out, 'or')}. Display it as HTML or a picture.]")
    if plain:
        data[_TEXT] = without_control_codes("\n".join(plain))
    name = None if display.display_id is None else str(display.display_id)
    return Display(data, _sizes(display.metadata), bool(display.is_result), name, bool(display.is_update))


def _sizes(metadata: Any) -> dict[str, Any]:
    of_pictures = {kind: metadata.get(kind) for kind in _PICTURES} if isinstance(metadata, dict) else {}
    return {
        kind: {side: about[side] for side in ("width", "height") if isinstance(about.get(side), int | float)}
        for kind, about in of_pictures.items()
        if isinstance(about, dict)
    }


def _harmless_html(text: str) -> str:
    # The parser raises AssertionError for a malformed declaration.
    with suppress(_NotPassive, AssertionError):
        (parser := _PassiveHtml()).feed(text)
        parser.close()
        if not _ACTIVE_TEX.search(passive := "".join(parser.parts)):
            return passive
    return f'<iframe {_FRAME} srcdoc="{html.escape(text)}"></iframe>'


class _NotPassive(Exception):
    pass


class _PassiveHtml(HTMLParser):
    """Writes text, tables and pictures anew, so it does not matter how a browser would read the original."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._is_in_style = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag not in _TAGS or self._is_in_style or not all(map(_is_passive, values, values.values())):
            raise _NotPassive
        written = "".join(f' {name}="{html.escape(value)}"' for name, value in values.items())
        self.parts.append(f"<{tag}{written}>")
        self._is_in_style = tag == "style"

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        if tag not in _TAGS:
            raise _NotPassive
        self.parts.append(f"</{tag}>")
        self._is_in_style = self._is_in_style and tag != "style"

    def handle_data(self, data: str) -> None:
        if self._is_in_style and "<" in data:
            raise _NotPassive
        self.parts.append(data if self._is_in_style else html.escape(data, quote=False))


def _is_passive(attribute: str, value: str) -> bool:
    return attribute in _ATTRIBUTES or (attribute in _ADDRESSES and bool(_ADDRESSES[attribute].match(value)))
