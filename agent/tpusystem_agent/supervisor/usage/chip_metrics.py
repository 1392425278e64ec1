"""HBM use and duty cycle. libtpu is large and can crash or hang, so a process of its own reads them."""

import asyncio
import contextlib
import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tpusystem.model.records import Usage
from tpusystem_agent.supervisor.disk.paths import STARTUP_HOOKS
from tpusystem_agent.supervisor.processes.children import Children

_USED, _TOTAL, _DUTY_CYCLE = "hbm_capacity_usage", "hbm_capacity_total", "duty_cycle_pct"
_SCRIPT = Path(__file__).with_name("print_metrics.py")
_PROXIES = ("grpc_proxy", "https_proxy", "http_proxy")
_READ_BYTES = 1 << 16


class ChipMetricsReader:
    """Starts the process, or raises OSError. `Children` reaps it, as it does every child of the agent."""

    def __init__(self) -> None:
        self._output = b""
        self._ended = False
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        try:
            self.session = Children.spawn(
                [sys.executable, str(_SCRIPT), _TOTAL, _USED, _DUTY_CYCLE],
                env=_environment(),
                stdout=theirs.fileno(),
                stderr=subprocess.DEVNULL,
            )
        except OSError:
            self._channel.close()
            raise
        finally:
            theirs.close()

    async def read(self, seconds: float) -> Usage:
        """Returns what the process has printed by then, and ends it."""
        try:
            with contextlib.suppress(asyncio.TimeoutError, OSError):
                await asyncio.wait_for(self._collect(), seconds)
        finally:
            # Once it has ended, its id may belong to another process.
            if not self._ended:
                with contextlib.suppress(OSError):
                    os.killpg(self.session, signal.SIGKILL)
            self._channel.close()
        return _usage_of(_parse(self._output))

    async def _collect(self) -> None:
        while data := await asyncio.get_running_loop().sock_recv(self._channel, _READ_BYTES):
            self._output = (self._output + data)[-_READ_BYTES:]
        self._ended = True


def _environment() -> dict[str, str]:
    # Its calls are to this host, which a proxy could not reach.
    variables = {name: value for name, value in os.environ.items() if name not in _PROXIES}
    path = variables.get("PYTHONPATH", "").split(os.pathsep)
    variables["PYTHONPATH"] = os.pathsep.join(
        entry for entry in path if entry and Path(entry) != STARTUP_HOOKS
    )
    # Its errors would be taken for the program's, if they were in the log folder.
    return variables | {"TPU_SKIP_MDS_QUERY": "1", "NO_GCE_CHECK": "true", "TPU_LOG_DIR": "disabled"}


def _parse(output: bytes) -> dict[str, list[float]]:
    metrics = {}
    for line in output.splitlines():
        # libtpu may print lines of its own.
        with contextlib.suppress(ValueError, TypeError):
            name, values = json.loads(line)
            if values and all(math.isfinite(value) and value >= 0 for value in values):
                metrics[name] = values
    return metrics


def _usage_of(metrics: dict[str, list[float]]) -> Usage:
    used, totals, duty_cycles = (metrics.get(name, []) for name in (_USED, _TOTAL, _DUTY_CYCLE))
    # Every device has memory, so these zeros only mean that nothing holds the chips.
    if totals and not any(totals):
        return Usage()
    fullest = used.index(max(used)) if used else 0
    return Usage(
        hbm_bytes=int(used[fullest]) if used else None,
        hbm_limit_bytes=(int(totals[fullest]) or None) if fullest < len(totals) else None,
        duty_cycle_percent=sum(duty_cycles) / len(duty_cycles) if duty_cycles else None,
    )
