"""Which channels hear of a run or a system, and what they have been told."""

from typing import Annotated

from pydantic import Field

from tpusystem.api.common import Model

ChannelName = Annotated[str, Field(max_length=63, pattern="^[A-Za-z0-9][-A-Za-z0-9_.]*$")]
MOST_CHANNELS = 16

PATIENCE_SECONDS = 24 * 3600
"""For how long a run's end is worth telling, and keeps the run from expiring."""

ENDED = "ended"
UNKNOWN_CHANNEL = "Nobody is notified through"
"""How the warning about a channel that does not exist begins."""


class Notifications(Model):
    channels: tuple[str, ...] = ()
    """Those that it names and may use, or else its namespace's default ones."""
    sent: tuple[str, ...] = ()
    """What each has been told, such as `team-a/ended`."""

    @property
    def has_told_of_the_end(self) -> bool:
        return all(f"{channel}/{ENDED}" in self.sent for channel in self.channels)
