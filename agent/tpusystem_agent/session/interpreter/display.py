"""Values as Jupyter shows them. Every host formats a value, because that may launch a computation."""

import base64
import builtins
import contextlib
import io
import json
import os
import pprint
import secrets
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.injected.imports import finder

_BACKEND = "module://tpusystem_agent.session.interpreter.matplotlib_backend"
_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "application/json": "_repr_json_",
}
_LONGEST_TEXT = 1 << 20
_LARGEST_DISPLAY = 16 << 20

_publish: Callable[[Packet], None] | None = None


@dataclass(frozen=True)
class DisplayHandle:
    display_id: str

    def update(self, value: Any, **options: Any) -> None:
        display(value, display_id=self.display_id, update=True, **options)


def install(publish: Callable[[Packet], None] | None) -> None:
    """Only process 0 publishes."""
    global _publish
    _publish = publish
    vars(builtins)["display"] = display
    os.environ["MPLBACKEND"] = _BACKEND
    # With `preload`, it has read that variable already.
    if matplotlib := sys.modules.get("matplotlib"):
        matplotlib.rcParams["backend"] = _BACKEND
    finder.AROUND_IMPORT["IPython.core.display_functions"] = _replacing_ipythons


def display(
    *values: Any, raw: bool = False, display_id: Any = None, update: bool = False, **options: Any
) -> DisplayHandle | None:
    """Takes the arguments of IPython's."""
    if options.get("clear"):
        clear_output(wait=True)
    name = secrets.token_hex(8) if display_id is True else display_id
    for value in values:
        data, metadata = (value, {}) if raw else _formats_of(value)
        _send(data, metadata | (options.get("metadata") or {}), display_id=name, is_update=update)
    return DisplayHandle(name) if name else None


def clear_output(wait: bool = False) -> None:
    if _publish:
        _publish(Packet(Topic.DISPLAY, {"clear": {"wait": bool(wait)}}))


def show_result(value: Any) -> None:
    _send(*_formats_of(value), is_result=True)
    if _is_figure(value) and (pyplot := sys.modules.get("matplotlib.pyplot")):
        pyplot.close(value)


def show_open_figures() -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and pyplot.get_backend() == _BACKEND:
        try:
            display(*map(pyplot.figure, pyplot.get_fignums()))
        finally:
            pyplot.close("all")


@contextlib.contextmanager
def _replacing_ipythons(module: Any) -> Iterator[None]:
    """If the image has IPython, its functions would find no shell, and print."""
    yield
    module.display, module.clear_output = display, clear_output


def _send(data: dict[str, Any], metadata: dict[str, Any], **fields: Any) -> None:
    if not _publish:
        return
    text = json.dumps({"data": data, "metadata": metadata}, default=_as_json)
    if len(text) > _LARGEST_DISPLAY:
        note = f"[Not shown: it takes {len(text) >> 20} MiB, and the limit is {_LARGEST_DISPLAY >> 20}.]"
        text = json.dumps({"data": {"text/plain": note}, "metadata": {}})
    _publish(Packet(Topic.DISPLAY, fields, text.encode()))


def _as_json(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else repr(value)


def _formats_of(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    is_nested = isinstance(value, dict | list | tuple | set)
    text = pprint.pformat(value, width=100, compact=True, sort_dicts=False) if is_nested else repr(value)
    data: dict[str, Any] = {"text/plain": text[:_LONGEST_TEXT] + " [...]" * (len(text) > _LONGEST_TEXT)}
    metadata: dict[str, Any] = {}
    if _is_figure(value) and _publish:
        value.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
        data["image/png"] = picture.getvalue()
    for kind, method in _METHODS.items():
        content, about = _ask(value, method)
        if content is not None:
            data[kind] = content
            metadata |= {kind: about} if about else {}
    bundle, about = _ask(value, "_repr_mimebundle_", include=None, exclude=None)
    return data | (bundle or {}), metadata | (about or {})


def _ask(value: Any, method: str, **options: Any) -> tuple[Any, Any]:
    """The class is asked, because some objects claim to have every attribute."""
    with contextlib.suppress(NotImplementedError):
        if callable(getattr(type(value), method, None)):
            answer = getattr(value, method)(**options)
            return answer if isinstance(answer, tuple) else (answer, None)
    return None, None


def _is_figure(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))
