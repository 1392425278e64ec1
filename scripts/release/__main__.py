"""Builds the files of a release. `make release` runs it."""

import argparse
import hashlib
import re
import sys
from pathlib import Path

from scripts.release import chart, krew
from scripts.release.generate import files_with_version
from scripts.release.tools import ROOT, output_of
from tpusystem.api.generate import generated_files
from tpusystem.version import VERSION


def _parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.release", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the files")
    parser.add_argument("--registry", default="", help="where the images are")
    parser.add_argument("--image-tag", default=VERSION, help="the tag of both images")
    parser.add_argument("--download-url", default="", help="where the files will be served")
    flags = parser.parse_args()
    flags.registry, flags.download_url = flags.registry.rstrip("/"), flags.download_url.rstrip("/")
    if flags.registry and not re.fullmatch(r"[a-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*", flags.registry):
        parser.error("Give the registry in lower case and without https://, as in registry.example.com/team.")
    if not re.fullmatch(r"\w[\w.-]{0,127}", flags.image_tag, re.ASCII):
        parser.error("An image's tag has up to 128 letters, digits, dots, dashes and underscores.")
    if flags.download_url and not re.fullmatch(r"https?://\S+", flags.download_url):
        parser.error("The download address must begin with https:// or http://.")
    return flags


def _require_generated_files() -> None:
    files = generated_files() | files_with_version()
    shipped = {path: text for path, text in files.items() if not path.startswith("docs/")}
    if stale := [path for path, text in shipped.items() if (ROOT / path).read_text(encoding="utf-8") != text]:
        raise SystemExit(f"Out of date: {', '.join(stale)}. Run `make generate`.")


def _build_wheel(folder: Path) -> Path:
    output_of(Path(sys.executable).with_name("uv"), "build", "--quiet", "--wheel", "--out-dir", folder, ROOT)
    return folder / f"tpusystem-{VERSION}-py3-none-any.whl"


def _write_checksums(folder: Path, files: list[Path]) -> Path:
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    path = folder / "SHA256SUMS"
    path.write_text("".join(lines), encoding="utf-8")
    return path


def _remove_earlier_release(folder: Path) -> None:
    """Removes only our own files, so that a pattern such as `*.whl` finds one version."""
    for pattern in ("tpusystem-*.whl", "tpusystem-*.tgz", "kubectl-tpu-*.tar.gz"):
        for path in folder.glob(pattern):
            path.unlink()


def main() -> None:
    flags = _parse_flags()
    _require_generated_files()
    folder = flags.folder
    folder.mkdir(parents=True, exist_ok=True)
    _remove_earlier_release(folder)

    wheel = _build_wheel(folder)
    packaged = chart.package_chart(folder, flags.registry, flags.image_tag)
    archive = krew.write_archive(folder, wheel)
    manifests = (
        chart.write_manifest(folder, packaged),
        krew.write_manifest(folder, archive, flags.download_url),
    )
    files = [wheel, packaged, archive, *manifests]
    print(*files, _write_checksums(folder, files), sep="\n")

    if not flags.registry:
        print("Without REGISTRY, the chart and install.yaml name images that a real cluster cannot pull.")
    if not flags.download_url:
        print(f"Without DOWNLOAD_URL, krew needs --archive={archive} beside --manifest.")


if __name__ == "__main__":
    main()
