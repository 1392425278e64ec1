"""A run's outputs. A download goes to a local folder first, because pods let go of what was fetched."""

import itertools
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from flask import Blueprint, Response, redirect, request, send_file, url_for
from werkzeug.wrappers import Response as AnyResponse

from tpusystem.api.run import TPURun
from tpusystem.client.errors import Conflict, Incomplete, NotFound
from tpusystem.client.pod_exec.output_listing import Listing, list_outputs, within_the_outputs
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.runs.run import Run
from tpusystem.model.sizes import byte_size
from tpusystem_cli.dashboard.pages.context import cluster, namespace, run_named
from tpusystem_cli.dashboard.state.jobs import Job
from tpusystem_cli.dashboard.state.refreshed import Refreshed

_REFRESH_SECONDS = 15
_REFRESH_SECONDS_AFTER_THE_END = 600


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule("/runs/<name>/download", "download", _download, methods=["POST"])
    pages.add_url_rule("/saved/<job>/<int:index>", "saved", _saved)


def listing_of(run: TPURun) -> Refreshed[Listing] | None:
    if not run.status.attempt:
        return None
    server, status, folder = cluster().server, run.status, request.args.get("folder", "")

    def read() -> Listing:
        with Target(server, run.metadata.namespace, run.system, run) as target:
            return list_outputs(target, folder)

    state = status.finished, status.output_workers, status.lost_outputs, bool(status.small_outputs)
    seconds = _REFRESH_SECONDS_AFTER_THE_END if status.finished else _REFRESH_SECONDS
    return cluster().read(("outputs", run.metadata.uid, folder, state), read, seconds, wait=False)


def as_shown(name: str) -> Run:
    """The run that the form was made for, as it is now."""
    run = namespace().client.runs.get(name)
    if run.resource["metadata"]["uid"] != request.form.get("uid"):
        raise Conflict(f"TPURun {name} has been replaced by another of its name. Nothing was done.")
    return run


def local_folder(run: TPURun) -> Path:
    (top := cluster().downloads).mkdir(mode=0o700, parents=True, exist_ok=True)
    return top / run.metadata.namespace / f"{run.metadata.name[:200]}-{run.metadata.uid[:8]}"


def _new_folder(parent: Path) -> Path:
    """An earlier download may hold the only copy of a file, and a later one may bring another of its name."""
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := parent / f"download-{number}").mkdir(parents=True)
            break
    return folder


def _download(name: str) -> AnyResponse:
    run, shown, path = (
        as_shown(name),
        run_named(name),
        unquote(request.form.get("path", ""), errors="surrogateescape"),
    )
    # A relative path would be looked for in the working folder first.
    is_named = "named" in request.form and path in (shown.spec.download or ())
    source = (
        str(PurePosixPath(shown.status.output_path or "", within_the_outputs(path)))
        if path and not is_named
        else path
    )
    workers, top = "all" if "each" in request.form else None, local_folder(shown)

    def work(job: Job) -> None:
        def note(done: int, total: int) -> None:
            job.progress = f"{byte_size(done)} of {byte_size(total)}"

        folder = _new_folder(top)
        try:
            job.saved = run.download(source, f"{folder}{os.sep}", workers, note)
        except Incomplete:
            job.saved = [folder] if any(folder.iterdir()) else []
            raise
        finally:
            if not job.saved:
                with suppress(OSError):
                    folder.rmdir()

    title = (path or "All outputs") + " of each worker" * bool(workers)
    cluster().jobs.start(Job(shown.metadata.uid, "download", title), work)
    return redirect(
        url_for("page.run", name=name, folder=request.form.get("folder") or None, _anchor="outputs"), 303
    )


def _saved(job: str, index: int) -> Response:
    found = cluster().jobs.find(job)
    if not (found and index < len(found.saved) and found.saved[index].is_file()):
        raise NotFound("That file is no longer here. Download it again.")
    return send_file(found.saved[index], "application/octet-stream", as_attachment=True)
