"""Lets in only the browser that got the token: no other site, and no other user of this machine."""

import secrets
import threading
from collections.abc import Callable
from http import HTTPStatus

from flask import Flask, Response, abort, make_response, redirect, render_template, request
from werkzeug.wrappers import Response as AnyResponse

HOST = "127.0.0.1"

_COOKIE = "tpusystem"
_PUBLIC = ("entry", "static", "plotly")
_HEADERS = {
    # Plotly styles its elements inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Access:
    def __init__(self, on_new_token: Callable[[], None]) -> None:
        self.token = secrets.token_urlsafe(24)
        self.prefix = f"/{secrets.token_hex(8)}"
        """Browsers send a cookie to every port of a host, so ours is for a path that nobody can guess."""
        self._session = secrets.token_urlsafe(32)
        self._on_new_token = on_new_token
        self._lock = threading.Lock()

    def guard(self, app: Flask) -> None:
        app.before_request(self._check)
        app.after_request(_with_headers)
        app.add_url_rule("/", "entry", self._enter)

    def _check(self) -> AnyResponse | None:
        # Another name that resolves to this machine is another site's. A tunnel may change the port.
        if request.headers.get("Host", "").rsplit(":", 1)[0] not in (HOST, "localhost"):
            abort(HTTPStatus.FORBIDDEN)
        origin = request.headers.get("Origin")
        if origin != f"http://{request.host}" and (origin or request.method not in ("GET", "HEAD")):
            abort(HTTPStatus.FORBIDDEN)
        if request.endpoint in _PUBLIC or _is(request.cookies.get(_COOKIE, ""), self._session):
            return None
        return _locked()

    def _enter(self) -> AnyResponse:
        with self._lock:
            if request.method != "GET" or not _is(request.args.get("token", ""), self.token):
                return _locked()
            self.token = secrets.token_urlsafe(24)
        self._on_new_token()
        response = redirect(f"{self.prefix}/", HTTPStatus.SEE_OTHER)
        response.set_cookie(_COOKIE, self._session, path=self.prefix, httponly=True, samesite="Lax")
        return response


def _is(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _locked() -> Response:
    return make_response(render_template("locked.html"), HTTPStatus.FORBIDDEN)


def _with_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint not in ("static", "plotly"):
        response.headers["Cache-Control"] = "no-store"
    return response
