"""Finds out which pod a token belongs to, by asking the API server once for each token."""

import asyncio
import base64
import hashlib
import json
import time
from dataclasses import dataclass

from tpusystem.model.wire import AUDIENCE
from tpusystem_operator.kube.client import Kube
from tpusystem_operator.kube.resources import TOKEN_REVIEWS

_POD_UID = "authentication.kubernetes.io/pod-uid"
_PARALLEL_REVIEWS = 32


@dataclass(frozen=True, slots=True)
class _Accepted:
    pod: str
    expires: float


class Tokens:
    def __init__(self, api: Kube) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_PARALLEL_REVIEWS)
        self._accepted: dict[bytes, _Accepted] = {}

    def is_known(self, token: str, pod: str) -> bool:
        accepted = self._accepted.get(_digest(token))
        return accepted is not None and accepted.pod == pod and time.time() < accepted.expires

    async def review(self, token: str) -> str | None:
        """The UID of the pod that the token is bound to. Raises `ApiError`."""
        async with self._slots:
            review = await self._api.call(
                "POST", TOKEN_REVIEWS.path(), {"spec": {"token": token, "audiences": [AUDIENCE]}}
            )
        status = review["status"]
        pods = status.get("user", {}).get("extra", {}).get(_POD_UID)
        if not (status.get("authenticated") and AUDIENCE in status.get("audiences", ()) and pods):
            return None
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        self._accepted[_digest(token)] = _Accepted(pods[0], claims["exp"])
        return str(pods[0])

    def forget_expired(self) -> None:
        now = time.time()
        self._accepted = {key: one for key, one in self._accepted.items() if one.expires > now}


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
