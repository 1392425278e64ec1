"""Reads the history of a run's reported numbers."""

from tpusystem.client.kube.kinds import CONFIG_MAPS
from tpusystem.client.kube.server import Server
from tpusystem.model import curves
from tpusystem.model.curves import Curves


def read_curves(server: Server, namespace: str, run: str, uid: str) -> dict[int, Curves]:
    """By attempt."""
    stored = server.find(CONFIG_MAPS.path(namespace, curves.config_map_of(run, uid))) or {}
    return {
        attempt: curves.unpack(packed)
        for attempt, packed in curves.attempts_in(stored.get("data", {})).items()
    }
