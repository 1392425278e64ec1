"""The emulated node's disk, and the images that it pulls. Each is built once for its inputs."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from tests.environments import ROOT, run
from tpusystem_sandbox.pki import ADMIN, write_certificates

GUEST = Path(__file__).with_name("guest")
HOST, API_SERVICE = "10.77.0.1", "10.78.0.1"

_NODE_PACKAGES = (
    "containerd runc containernetworking-plugins iptables iproute2 kmod conntrack procps catatonit "
    "linux-image-cloud-amd64"
)


def _once(folder, name, inputs, build):
    """The folder that `build` has filled for these inputs. Those for other inputs are removed."""
    digest = hashlib.sha256()
    for one in inputs:
        digest.update(one.read_bytes() if isinstance(one, Path) else one.encode())
    target = folder / f"{name}-{digest.hexdigest()[:12]}"
    if not target.exists():
        print(f"Building {name}...", flush=True)
        draft = folder / f"{name}-draft"
        for old in folder.glob(f"{name}-*"):
            shutil.rmtree(old)
        draft.mkdir(parents=True)
        build(draft)
        draft.rename(target)
    return target


def debian(folder):
    """A root file system with Python, for the node and as the images' base."""

    def build(root):
        packages = "python3,python3-pip,python3-venv,python-is-python3,ca-certificates"
        run("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", root)
        for unwanted in [
            *root.glob("var/cache/apt/archives/*.deb"),
            *root.glob("usr/lib/*/EXTERNALLY-MANAGED"),
        ]:
            unwanted.unlink()
        # A proxy between here and the package indexes may have an authority of its own.
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / "etc/ssl/certs")

    return _once(folder, "debian", [], build)


def node_root(folder):
    def build(root):
        run("cp", "--archive", f"{debian(folder)}/.", root)
        for name in ("hosts", "resolv.conf"):
            shutil.copy(f"/etc/{name}", root / "etc")
        # No package may start its daemon here, outside the emulated machine.
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        script = (
            "mount -t proc proc /proc; apt-get update; "
            f"apt-get install --yes --no-install-recommends {_NODE_PACKAGES}; apt-get clean"
        )
        variables = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run("unshare", "--mount", "chroot", root, "sh", "-ec", script, env=variables)
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (root / "etc/resolv.conf").write_text("")
        (root / "etc/machine-id").write_text(f"{uuid.uuid4().hex}\n")

    return _once(folder, "root", [_NODE_PACKAGES], build)


def machine(folder, tools):
    """Holds `disk.img`, and the certificates and `kubeconfig` that the disk's kubelet knows."""
    root = node_root(folder)

    def build(target):
        write_certificates(target, HOST, API_SERVICE)
        (target / "kubeconfig").write_text(_kubeconfig(target))
        shutil.copytree(GUEST, root / "etc/node", dirs_exist_ok=True)
        for name in ("kubeconfig", "ca.crt"):
            shutil.copy(target / name, root / "etc/node")
        for program in ("kubelet", "kube-proxy"):
            shutil.copy(tools / program, root / "usr/local/bin")
        run("mkfs.ext4", "-d", root, target / "disk.img", "16G")

    return _once(folder, "machine", [root.name, str(tools), *sorted(GUEST.iterdir())], build)


def images(folder):
    """By name, each a folder of blobs with its `manifest.json`."""
    base = debian(folder)
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", "-z", cwd=ROOT).stdout
    sources = [ROOT / name for name in sorted(listed.split("\0"))]
    shipped = [
        f"{ROOT}/{line[1:]}" for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"
    ]
    operator = [path for path in sources if path.is_file() and any(map(path.is_relative_to, shipped))]
    dockerfile = ROOT / "Dockerfile"

    def from_the_dockerfile(name):
        def build(target):
            with _Buildah(folder) as buildah:
                variables = [
                    "PATH=/usr/local/bin:/usr/bin:/bin",
                    "PIP_CERT=/etc/ssl/certs/ca-certificates.crt",
                ]
                buildah.from_files("base", base, "/", *(f"--env={one}" for one in variables))
                arguments = ["--build-arg=BASE=localhost/base", "--build-arg=JAX=jax", f"--target={name}"]
                buildah("build", *arguments, f"--tag={name}", ROOT)
                buildah("push", "--disable-compression", name, f"dir:{target}")

        return build

    def pause(target):
        with _Buildah(folder) as buildah:
            program = node_root(folder) / "usr/bin/catatonit"
            buildah.from_files("pause", program, "/pause", '--entrypoint=["/pause", "-P"]')
            buildah("push", "--disable-compression", "pause", f"dir:{target}")

    return {
        "worker": _once(
            folder, "worker", [dockerfile, ROOT / "constraints.txt"], from_the_dockerfile("worker")
        ),
        "operator": _once(folder, "operator", [dockerfile, *operator], from_the_dockerfile("operator")),
        "pause": _once(folder, "pause", [], pause),
    }


class _Buildah:
    """With a storage of its own, which is removed afterwards."""

    def __init__(self, folder):
        self._storage = folder / "storage"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run(["rm", "-rf", "--one-file-system", self._storage], check=True)

    def __call__(self, *arguments):
        places = [f"--root={self._storage}/root", f"--runroot={self._storage}/run", "--storage-driver=vfs"]
        return run("buildah", *places, *arguments, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}).stdout

    def from_files(self, name, source, destination, *configuration):
        container = self("from", "scratch").strip()
        self("add", container, source, destination)
        self("config", *configuration, container)
        # With fixed times the layer is always the same, and the node pulls it once.
        self("commit", "--rm", "--timestamp=0", container, name)


def _kubeconfig(pki):
    def embedded(name):
        return base64.b64encode((pki / name).read_bytes()).decode()

    cluster = {"server": f"https://{HOST}:6443", "certificate-authority-data": embedded("ca.crt")}
    user = {"client-certificate-data": embedded(f"{ADMIN}.crt"), "client-key-data": embedded(f"{ADMIN}.key")}
    name = "emulated"
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
    )
