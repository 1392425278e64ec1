"""A control plane, and one real node under QEMU. The caller is in a network namespace that leads nowhere."""

import contextlib
import json
import os
import shutil
import subprocess
import time

from tests.environments import ROOT, run
from tests.node import registry
from tests.node.building import HOST
from tpusystem_sandbox.pki import ADMIN, SERVER

_BOOT_SECONDS = 600
_PULL_SECONDS = 3600


class EmulatedCluster:
    def __init__(self, folder, tools, root, machine, images):
        self._state, self._root, self._machine, self._images = folder / "state", root, machine, images
        self._started = {}
        self._stack = contextlib.ExitStack()
        self.environment = os.environ | {
            "KUBECONFIG": str(machine / "kubeconfig"),
            "PATH": f"{tools}:{os.environ['PATH']}",
        }

    def __enter__(self):
        shutil.rmtree(self._state, ignore_errors=True)
        self._state.mkdir()
        print(f"Starting the node. The logs are in {self._state}.", flush=True)
        with self._stack:
            self._connect_the_network()
            self._stack.enter_context(registry.serving(HOST, self._images))
            self._start_the_control_plane()
            self._boot()
            self._install_the_operator()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _connect_the_network(self):
        for command in ("link set lo up", "tuntap add tap0 mode tap", "link set tap0 up"):
            run("ip", *command.split())
        run("ip", "address", "add", f"{HOST}/24", "dev", "tap0")

    def _start_the_control_plane(self):
        pki = self._machine
        self._start("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={HOST}",
            f"--advertise-address={HOST}",
            f"--tls-cert-file={pki}/{SERVER}.crt",
            f"--tls-private-key-file={pki}/{SERVER}.key",
            f"--client-ca-file={pki}/ca.crt",
            f"--kubelet-client-certificate={pki}/{ADMIN}.crt",
            f"--kubelet-client-key={pki}/{ADMIN}.key",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={pki}/service-accounts.key",
            f"--service-account-signing-key-file={pki}/service-accounts.key",
            "--service-cluster-ip-range=10.78.0.0/24",
        )
        self._until("the API server", _BOOT_SECONDS, "get", "--raw=/readyz")
        alone = [f"--kubeconfig={pki}/kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self._start("kube-scheduler", *alone)
        self._start(
            "kube-controller-manager",
            *alone,
            f"--root-ca-file={pki}/ca.crt",
            f"--service-account-private-key-file={pki}/service-accounts.key",
            f"--flex-volume-plugin-dir={self._state}/flex-volumes",
            # A node this slow misses heartbeats.
            "--node-monitor-grace-period=10m",
        )

    def _boot(self):
        [kernel], [initrd] = (self._root.glob(f"boot/{name}-*") for name in ("vmlinuz", "initrd.img"))
        options = {
            "accel": "tcg,thread=multi",
            "cpu": "max",
            "smp": "2",
            "m": "6G",
            "display": "none",
            "serial": "file:console.log",
            "kernel": kernel,
            "initrd": initrd,
            "append": "root=/dev/vda rw init=/etc/node/init console=ttyS0 net.ifnames=0 mitigations=off",
            "drive": f"file={self._machine}/disk.img,format=raw,if=virtio,cache=unsafe",
            "nic": "tap,ifname=tap0,script=no,downscript=no,model=virtio-net-pci",
            "device": "virtio-rng-pci",
        }
        self._start("qemu-system-x86_64", *(word for name in options for word in (f"-{name}", options[name])))
        self._until(
            "the node", _BOOT_SECONDS, "wait", "node/emulated", "--for=condition=Ready", "--timeout=0"
        )

    def _install_the_operator(self):
        operator, worker = (self._images[name].name.replace("-", ":") for name in ("operator", "worker"))
        repository, _, tag = f"{registry.NAME}/{operator}".partition(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "defaults": {"workerImage": f"{registry.NAME}/{worker}"},
        }
        install = ["install", "tpusystem", ROOT / "charts/tpusystem", "-n", "tpusystem", "--create-namespace"]
        run("helm", *install, "--values=-", input=json.dumps(values), env=self.environment)
        address = self._kubectl(
            "get", "-n", "tpusystem", "service/tpusystem", "-o", "jsonpath={.spec.clusterIP}"
        )
        self._start(
            "dnsmasq",
            *("--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv", "--no-hosts"),
            *("--local=/#/", "--bind-interfaces", f"--listen-address={HOST}"),
            f"--host-record=tpusystem.tpusystem.svc.cluster.local,{address.stdout}",
        )
        print("Waiting for the node to pull the images and start the operator...", flush=True)
        # Otherwise the first test would spend its patience on the pull.
        self._until("a first pod", _BOOT_SECONDS, "get", "serviceaccount/default")
        pull = [
            "run",
            "pull",
            f"--image={values['defaults']['workerImage']}",
            "--restart=Never",
            "--",
            "true",
        ]
        run("kubectl", *pull, env=self.environment)
        pulled = ["pod/pull", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=0"]
        self._until("the worker's image", _PULL_SECONDS, "wait", *pulled)
        rolled_out = ["status", "-n", "tpusystem", "deployment/tpusystem", "--timeout=10s"]
        self._until("the operator", _PULL_SECONDS, "rollout", *rolled_out)

    def _start(self, program, *arguments):
        with (self._state / f"{program}.log").open("w") as log:
            options = {"cwd": self._state, "env": self.environment, "stdin": subprocess.DEVNULL}
            process = subprocess.Popen([program, *arguments], stdout=log, stderr=log, **options)
        self._started[program] = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def _kubectl(self, *arguments):
        return run("kubectl", *arguments, env=self.environment, check=False)

    def _until(self, what, seconds, *arguments):
        deadline = time.monotonic() + seconds
        while (done := self._kubectl(*arguments)).returncode:
            for program, process in self._started.items():
                if process.poll() is not None:
                    raise SystemExit(f"{program} has exited. See {self._state}/{program}.log.")
            if time.monotonic() > deadline:
                raise SystemExit(f"Waited {seconds} s in vain for {what}: {done.stderr}")
            time.sleep(3)
