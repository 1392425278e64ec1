"""The channels that the cluster's owner has named in the chart, without their addresses."""

from collections.abc import Iterable, Sequence

from pydantic import Field

from tpusystem.api.common import Model
from tpusystem.api.notifications import UNKNOWN_CHANNEL
from tpusystem.model.errors import listed

EVERY_NAMESPACE = "*"


class Channel(Model):
    key: str | None = None
    """The Secret's key that holds its address. By default, the channel's name."""
    namespaces: tuple[str, ...] = (EVERY_NAMESPACE,)
    default_for: tuple[str, ...] = ()


class Settings(Model):
    channels: dict[str, Channel] = Field(default_factory=dict)
    idle_seconds: int = 3600
    pause_seconds: float = 30

    def open_to(self, namespace: str) -> list[str]:
        return [
            name
            for name, one in self.channels.items()
            if _covers((*one.namespaces, *one.default_for), namespace)
        ]

    def chosen_by(self, namespace: str, named: Sequence[str] | None) -> tuple[str, ...]:
        if named is None:
            return tuple(name for name, one in self.channels.items() if _covers(one.default_for, namespace))
        return tuple(name for name in self.open_to(namespace) if name in named)

    def warning_for(self, namespace: str, named: Sequence[str] | None) -> str | None:
        """A channel that is kept for other namespaces is as good as unknown."""
        known = self.open_to(namespace)
        if not (unknown := [name for name in named or () if name not in known]):
            return None
        choice = f"It has {listed(known)}." if known else "The cluster's owner adds them to the chart."
        return f"{UNKNOWN_CHANNEL} {listed(unknown, 'or')}: the namespace has no such channel. {choice}"


def _covers(namespaces: Iterable[str], namespace: str) -> bool:
    return not {EVERY_NAMESPACE, namespace}.isdisjoint(namespaces)
