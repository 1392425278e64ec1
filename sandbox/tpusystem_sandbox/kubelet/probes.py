"""HTTP and TCP probes. Other kinds always pass."""

import asyncio
import time
from collections.abc import AsyncIterator

import aiohttp

from tpusystem.api.common import Json

# Until a probe first passes it is tried this often, so that a start is not rounded up to its period.
EAGER_SECONDS = 0.1


def port_number(port: int | str, containers: list[Json]) -> int | None:
    if isinstance(port, int):
        return port
    declared = (each for container in containers for each in container.get("ports", []))
    return next((int(each["containerPort"]) for each in declared if each.get("name") == port), None)


async def verdicts(probe: Json, container: Json, address: str) -> AsyncIterator[bool]:
    """Yields True or False whenever enough attempts in a row have passed or failed."""
    await asyncio.sleep(probe.get("initialDelaySeconds", 0))
    period = probe["periodSeconds"]
    deadline = time.monotonic() + period * (probe["failureThreshold"] - 1)
    while not (passed := await _attempt(probe, container, address)) and time.monotonic() < deadline:
        await asyncio.sleep(EAGER_SECONDS)
    ever_passed = passed
    streak = 1 if passed else probe["failureThreshold"]
    while True:
        if streak >= probe["successThreshold" if passed else "failureThreshold"]:
            yield passed
        await asyncio.sleep(period if ever_passed else EAGER_SECONDS)
        previous, passed = passed, await _attempt(probe, container, address)
        streak = streak + 1 if passed == previous else 1
        ever_passed |= passed


async def _attempt(probe: Json, container: Json, address: str) -> bool:
    target = probe.get("httpGet") or probe.get("tcpSocket")
    if target is None:
        return True
    if (port := port_number(target["port"], [container])) is None:
        return False
    try:
        check = _get(target, address, port) if "httpGet" in probe else _connect(address, port)
        return await asyncio.wait_for(check, probe["timeoutSeconds"])
    except (OSError, aiohttp.ClientError, asyncio.TimeoutError):
        return False


async def _get(target: Json, address: str, port: int) -> bool:
    url = f"{target['scheme'].lower()}://{address}:{port}/{target['path'].lstrip('/')}"
    headers = {header["name"]: header["value"] for header in target.get("httpHeaders", [])}
    # Like the real kubelet, it does not verify a pod's certificate.
    async with (
        aiohttp.ClientSession() as session,
        session.get(url, headers=headers, ssl=False, allow_redirects=False) as response,
    ):
        return response.ok


async def _connect(address: str, port: int) -> bool:
    _, writer = await asyncio.open_connection(address, port)
    writer.close()
    return True
