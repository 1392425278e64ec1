"""Fetches uv from a package index, in an image that has no pip. It runs as a process of its own."""

import base64
import hashlib
import io
import os
import platform
import re
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import Request, urlopen

_SECONDS = 120


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        named = dict(attrs)
        if tag == "a" and "data-yanked" not in named and (link := named.get("href")):
            self.found.append(link)


def main(target: str, oldest: str) -> None:
    index = urlsplit(os.environ["UV_DEFAULT_INDEX"])
    login, _, host = index.netloc.rpartition("@")

    def get(url: str) -> tuple[str, bytes]:
        request = Request(url)
        if login and urlsplit(url)[:2] == (index.scheme, host):
            token = base64.b64encode(unquote(login if ":" in login else f"{login}:").encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            with urlopen(request, timeout=_SECONDS) as answer:
                return answer.url, answer.read()
        except OSError as error:
            sys.exit(f"error: {urldefrag(url).url}: {error}")

    address, page = get(f"{index._replace(netloc=host).geturl().rstrip('/')}/uv/")
    (links := _Links()).feed(page.decode())
    wheel = re.compile(rf"(?:^|/)uv-([\d.]+)-py3-none-[^/]*manylinux[^/]*_{platform.machine()}\.whl")
    releases = {_numbers(match[1]): link for link in links.found if (match := wheel.search(link))}
    if max(releases, default=()) < _numbers(oldest):
        sys.exit(f"error: {address} offers no uv {oldest} or later for this machine")
    url, digest = urldefrag(urljoin(address, releases[max(releases)]))
    _, data = get(url)
    if digest.startswith("sha256=") and digest != f"sha256={hashlib.sha256(data).hexdigest()}":
        sys.exit(f"error: {url} does not have the hash that its index gives")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        [name] = (name for name in archive.namelist() if name.endswith(".data/scripts/uv"))
        Path(target).parent.mkdir()
        Path(target).write_bytes(archive.read(name))
    Path(target).chmod(0o755)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
