"""Puts the pages together."""

from datetime import datetime
from http import HTTPStatus
from importlib.metadata import distribution
from urllib.parse import quote

from flask import Blueprint, Flask, Response, redirect, render_template, request, send_file, url_for
from jinja2 import StrictUndefined
from markupsafe import Markup
from werkzeug.exceptions import NotFound as NoSuchPage

from tpusystem.client.errors import ClusterError, Conflict, Forbidden, NotFound, NotInstalled, Unreachable
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.sizes import byte_size
from tpusystem_cli.console import terminal
from tpusystem_cli.dashboard.access import Access
from tpusystem_cli.dashboard.pages import (
    actions,
    context,
    log,
    outputs,
    overview,
    run,
    runs,
    sweeps,
    system,
    usage,
)
from tpusystem_cli.dashboard.state.cluster import Cluster
from tpusystem_cli.views import quantities
from tpusystem_cli.views import runs as run_views
from tpusystem_cli.views.run import name_culprits

_LARGEST_REQUEST = 64 << 10
_DAY = 24 * 3600
_PROBLEMS: dict[type[Exception], tuple[str, HTTPStatus]] = {
    context.Loading: ("Loading", HTTPStatus.ACCEPTED),
    Forbidden: ("Not allowed", HTTPStatus.FORBIDDEN),
    NotFound: ("Not found", HTTPStatus.NOT_FOUND),
    NotInstalled: ("tpusystem is not installed", HTTPStatus.BAD_GATEWAY),
    Unreachable: ("The cluster does not answer", HTTPStatus.BAD_GATEWAY),
    Conflict: ("That cannot be done now", HTTPStatus.CONFLICT),
    InvalidSpec: ("That is not valid", HTTPStatus.BAD_REQUEST),
    ClusterError: ("Something went wrong", HTTPStatus.BAD_GATEWAY),
}


def create_app(cluster: Cluster, access: Access) -> Flask:
    app = Flask(__name__)
    app.config.update(MAX_CONTENT_LENGTH=_LARGEST_REQUEST, CLUSTER=cluster, PREFIX=access.prefix)
    access.guard(app)
    _set_up_templates(app)

    pages = Blueprint("page", __name__, url_prefix=f"{access.prefix}/<namespace>")
    pages.url_value_preprocessor(context.take_namespace)
    pages.url_defaults(context.add_namespace)
    for module in (overview, runs, run, log, outputs, actions, sweeps, system, usage):
        module.add_routes(pages)
    app.register_blueprint(pages)
    app.add_url_rule(
        f"{access.prefix}/",
        "home",
        lambda: redirect(url_for("page.overview", namespace=context.chosen_namespace())),
    )
    app.add_url_rule("/plotly.js", "plotly", _plotly)
    for kind in _PROBLEMS:
        app.register_error_handler(kind, _problem)
    app.register_error_handler(NoSuchPage, lambda _: _problem(NotFound("There is no page at this address.")))
    return app


def _plotly() -> Response:
    return send_file(
        str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")), max_age=_DAY
    )


def _problem(error: Exception) -> tuple[str, int]:
    title, status = next(one for kind, one in _PROBLEMS.items() if isinstance(error, kind))
    return render_template("problem.html", title=title, message=str(error)), status


def _set_up_templates(app: Flask) -> None:
    app.jinja_options = {
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
        "finalize": _printable,
    }
    app.jinja_env.globals.update(frame=context.Frame, with_query=context.with_query, request=request)
    app.jinja_env.filters.update(
        age=terminal.age,
        byte_size=byte_size,
        command=run_views.command_of,
        count=terminal.count,
        culprits=name_culprits,
        held_for=run_views.held_for,
        listed=listed,
        long_time=lambda seconds: quantities.long_time(round(seconds)),
        moment=lambda seconds: f"{datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S %Z}",
        number=run_views.number_text,
        quoted=lambda path: quote(path, errors="surrogateescape"),
        reason=run_views.reason_of,
        short_time=quantities.short_time,
    )


def _printable(value: object) -> object:
    """Escaping leaves in the marks that reverse the direction of text, and file names that are not UTF-8."""
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return terminal.printable(value).encode(errors="backslashreplace").decode()
