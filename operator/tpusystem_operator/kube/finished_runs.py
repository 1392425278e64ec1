"""A finished run may be kept for long, so the cache holds it without the parts that can be large."""

from tpusystem.api.run import RunStatus, TPURun
from tpusystem.model import labels

# Only these annotations are kept. The one that `kubectl apply` adds repeats the whole spec.
_ANNOTATIONS = (labels.FETCHED, labels.DOWNLOADED)


def slim(run: TPURun) -> TPURun:
    if not run.status.finished:
        return run
    status, annotations = run.status, run.metadata.annotations
    small = tuple(one.model_copy(update={"data": ""}) for one in status.small_outputs or ())
    storage = status.storage and status.storage.model_copy(update={"reader": {}})
    parts = {
        "metadata": run.metadata.model_copy(
            update={"annotations": {key: annotations[key] for key in _ANNOTATIONS if key in annotations}}
        ),
        "spec": run.spec.model_copy(update={"files": None, "env": None}),
        "status": status.model_copy(
            update={"excerpts": None, "storage": storage, "small_outputs": small or None}
        ),
    }
    return run.model_copy(update=parts)


def made_whole(status: RunStatus, stored: RunStatus) -> RunStatus:
    """Puts the large parts back into a status that was computed from a slim run."""
    small = stored.small_outputs or status.small_outputs
    return status.model_copy(
        update={"excerpts": stored.excerpts, "storage": stored.storage, "small_outputs": small}
    )
