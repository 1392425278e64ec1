"""Headless Chromium, and a dashboard for it to look at. The tests use both too."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

# Chromium calls its maker's servers unless it is told not to, so no name resolves.
_FLAGS = ["--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
_NAMES = ("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium() -> Iterator[Browser]:
    path = _installed()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def dashboard(
    flags: Sequence[str], environment: Mapping[str, str]
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """Yields the address that it prints, and its process."""
    command = [str(Path(sys.executable).with_name("tpusystem")), "dashboard", "--no-browser", *flags]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            address = re.search(r"http://\S+", process.stdout.readline())
            assert address, "The dashboard printed no address."
            yield address[0], process
        finally:
            process.terminate()


def _installed() -> str | None:
    """The machine's own, or the distribution's if this user may install it. None stands for Playwright's."""
    with Path(tempfile.gettempdir(), f"tpusystem-chromium-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := next(filter(None, map(shutil.which, _NAMES)), None):
            return found
        if os.getuid() == 0 and Path("/etc/debian_version").exists():
            apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--yes"]
            subprocess.run([*apt, "update"], check=True)
            packages = ["chromium", "fonts-dejavu-core"]
            subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)
            if found := shutil.which("chromium"):
                return found
        subprocess.run(
            [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True
        )
    return None
