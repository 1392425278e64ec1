"""Asks the image's pip what a requirements file refers to. It runs in a process of its own.

pip has no public interface for this. If these names ever fail, the caller counts every file and variable.
"""

import hashlib
import importlib
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

_PATIENCE_SECONDS = 60


def main(requirements: str, answer: str) -> None:
    command = _pip("commands").create_command("install")
    options, arguments = command.parse_args(["--no-input", "--requirement", requirements])
    session = command._build_session(options)
    finder = command._build_package_finder(options=options, session=session)
    texts = _texts_as_they_are_read()
    wanted = [one for one in command.get_requirements(arguments, options, finder, session) if one.link]
    links = [one for one in wanted if one.match_markers()]

    sources = {one.link.url: one.editable for one in links if not one.link.is_vcs}
    editable = {
        url: path
        for url in sources
        if sources[url] and (path := _local(url)) and path.is_relative_to(Path.cwd())
    }
    places = [*texts, *finder.find_links, *(sources.keys() - editable)]
    # A page of links stands for the files beside it. Outside the run's folder, it is an index like any other.
    pages = [path.parent for path in map(_local, finder.find_links) if path and path.is_file()]
    indexes = [*pages, *filter(None, map(_local, finder.index_urls))]
    paths = [*filter(None, map(_local, places)), *(one for one in indexes if one.is_relative_to(Path.cwd()))]
    remote = [text for place, text in texts.items() if not _local(place)]
    remote += [_version_at(one.link, session) for one in links if _can_move(one)]
    variables = _pip("req.req_file").ENV_VAR_RE.findall("\n".join(texts.values()))
    found = {
        "paths": list(map(str, paths)),
        "editable": [str(path.relative_to(Path.cwd())) for path in editable.values()],
        "variables": [name for _, name in variables],
        "remote": hashlib.sha256(json.dumps(remote).encode()).hexdigest() if remote else None,
    }
    Path(answer).write_text(json.dumps(found))


def _pip(module: str) -> Any:
    return importlib.import_module(f"pip._internal.{module}")


def _texts_as_they_are_read() -> dict[str, str]:
    """Returns a dictionary that gains each file of requirements or constraints, by its path or URL."""
    parser, texts = _pip("req.req_file"), {}
    read = parser.get_file_content

    def noting(place: str, *arguments: Any, **keywords: Any) -> Any:
        found = read(place, *arguments, **keywords)
        texts[place] = found[1]
        return found

    parser.get_file_content = noting
    return texts


def _local(place: str) -> Path | None:
    if place.lower().startswith("file:"):
        place = url2pathname(urlsplit(place).path)
    elif "://" in place:
        return None
    return Path(os.path.normpath(Path(place).absolute()))


def _can_move(requirement: Any) -> bool:
    link = requirement.link
    if link.is_vcs:
        return not re.search(r"@[0-9a-f]{40}$", urlsplit(link.url).path)
    return not (link.is_file or link.hash or requirement.hash_options)


def _version_at(link: Any, session: Any) -> str:
    """What a branch, a tag or an address stands for now. If that is unknown, it is a random value."""
    version = None
    if link.scheme.startswith("git"):
        url, revision, _ = _pip("vcs.git").Git.get_url_rev_and_auth(link.url_without_fragment)
        command = ["git", "ls-remote", "--", url, revision or "HEAD"]
        listing = subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS)
        version = None if listing.returncode else f"refs {listing.stdout.hex()}"
    elif not link.is_vcs:
        response = session.head(link.url_without_fragment, allow_redirects=True)
        version = response.ok and (response.headers.get("ETag") or response.headers.get("Last-Modified"))
    return version or os.urandom(16).hex()
