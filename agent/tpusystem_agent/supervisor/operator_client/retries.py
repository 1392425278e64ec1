"""How the agent waits before it asks the operator again, and what it logs meanwhile."""

import asyncio
import logging
import random

from tpusystem_agent.supervisor.operator_client.connection import Refused, UnreadableCredentials

log = logging.getLogger(__name__)

REQUEST_ERRORS = (OSError, EOFError, ValueError, asyncio.TimeoutError, asyncio.LimitOverrunError)

_FIRST_PAUSE = 0.05


class Retries:
    def __init__(self, subject: str, longest_pause: float) -> None:
        self._subject = subject
        self._longest_pause = longest_pause
        self._pause = _FIRST_PAUSE
        self._logged = ""

    def reset(self) -> None:
        self._pause = _FIRST_PAUSE

    async def pause_after(self, error: Exception) -> None:
        """An error that repeats is logged once."""
        if (message := self._describe(error)) != self._logged:
            self._logged = message
            log.warning("%s", message)
        pause, self._pause = self._pause, min(self._pause * 2, self._longest_pause)
        await asyncio.sleep(pause * random.uniform(0.5, 1))

    def _describe(self, error: Exception) -> str:
        if isinstance(error, UnreadableCredentials):
            return f"Cannot read the pod's credentials, and will keep trying: {error}"
        if isinstance(error, Refused):
            return f"The operator refused {self._subject}, and the agent will keep trying: {error}"
        if isinstance(error, (OSError, EOFError, asyncio.TimeoutError)):
            return f"Cannot reach the operator, and will keep trying: {error!r}"
        return f"Cannot read the operator's answer to {self._subject}, and will keep trying: {error!r}"
