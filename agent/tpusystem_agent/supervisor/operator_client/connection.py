"""One TLS connection to the operator, with just the HTTP that the long poll needs.

`http.client` cannot wait for an answer while the request's body is still open.
"""

import asyncio
import ssl
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from tpusystem.model.wire import SERVER_NAME, TLS_CURVE

_CONNECT_SECONDS = 10


def trusting(authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    context.set_ecdh_curve(TLS_CURVE)
    return context


class Credentials(Protocol):
    def endpoint(self) -> str: ...

    def tls(self) -> ssl.SSLContext: ...

    def token(self) -> str: ...


class UnreadableCredentials(OSError):
    pass


@dataclass(frozen=True)
class MountedCredentials:
    """Reads the files on every use: the kubelet renews them in place."""

    directory: Path

    def endpoint(self) -> str:
        return self._read("endpoint")

    def tls(self) -> ssl.SSLContext:
        try:
            return trusting(self._read("ca.crt"))
        except (ssl.SSLError, ValueError) as error:
            raise UnreadableCredentials(f"{self.directory}/ca.crt holds no certificate: {error}") from error

    def token(self) -> str:
        return self._read("token").strip()

    def _read(self, name: str) -> str:
        try:
            return (self.directory / name).read_text()
        except OSError as error:
            raise UnreadableCredentials(str(error)) from error


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def redirect(self) -> str | None:
        """The leader's address, if a standby has answered."""
        if self.status != HTTPStatus.TEMPORARY_REDIRECT or "location" not in self.headers:
            return None
        return urlsplit(self.headers["location"])._replace(path="", query="").geturl()


class Refused(ConnectionError):
    def __init__(self, response: Response) -> None:
        super().__init__(f"HTTP {response.status}: {response.body[:200].decode(errors='replace')}")
        self.status = response.status


class OperatorConnection:
    def __init__(
        self,
        credentials: Credentials,
        url: str | None,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self.url = url
        """It is None for the operator's Service, which leads to any replica."""
        self._credentials = credentials
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, credentials: Credentials, url: str | None = None) -> "OperatorConnection":
        target = urlsplit(url or credentials.endpoint())
        opening = asyncio.open_connection(
            target.hostname, target.port, ssl=credentials.tls(), server_hostname=SERVER_NAME
        )
        return cls(credentials, url, *await asyncio.wait_for(opening, _CONNECT_SECONDS))

    def get(self, path: str) -> None:
        self._writer.write(self._head("GET", path) + b"\r\n")

    def begin_post(self, path: str, line: bytes) -> None:
        chunk = b"%x\r\n%b\n\r\n" % (len(line) + 1, line)
        self._writer.write(self._head("POST", path) + b"Transfer-Encoding: chunked\r\n\r\n" + chunk)

    def end_post(self) -> None:
        self._writer.write(b"0\r\n\r\n")

    async def response(self) -> Response:
        status_line, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        body = await self._reader.readexactly(int(headers.get("content-length", 0)))
        return Response(int(status_line.split()[1]), headers, body)

    def close(self) -> None:
        self._writer.transport.abort()

    def _head(self, method: str, path: str) -> bytes:
        token = self._credentials.token()
        return (
            f"{method} {path} HTTP/1.1\r\nHost: {SERVER_NAME}\r\nAuthorization: Bearer {token}\r\n".encode()
        )
