"""A node's simulated chips, from the node's side: a folder that it shares with the driver in its pods."""

import asyncio
import fcntl
import json
import os
import signal
import struct
from contextlib import suppress
from pathlib import Path

import psutil

from tpusystem.model.shape import Shape
from tpusystem_sandbox.faults import FaultKind
from tpusystem_sandbox.folder import write_atomically
from tpusystem_sandbox.kubelet.image import Mount
from tpusystem_sandbox.kubelet.tasks import Tasks

DRIVER = Path(__file__).parents[1] / "driver.py"
DRIVER_PATH = Path("/run/sandbox/python")
DEVICE_PATH = Path("/run/sandbox/chips")
SIGNALS = {FaultKind.CRASH: signal.SIGKILL, FaultKind.HANG: signal.SIGSTOP}
_STRIKING_ONCE = (FaultKind.TPU_FAULT, FaultKind.BIT_FLIP)
# C's struct flock: type, whence, start, length, pid.
FLOCK = struct.Struct("hhqqi4x")


class NodeChips:
    def __init__(self, folder: Path, shape: Shape, position: int) -> None:
        self._faults: set[FaultKind] = set()
        self._folder = folder
        # The driver removes such a file when the fault strikes, so it shows whether that is still to come.
        self._striking_once = {fault: folder / "faults" / fault.value for fault in _STRIKING_ONCE}
        self._shape = shape
        self._coordinates = list(shape.host_coordinates(shape.host_origin(position)))
        self._is_in_a_cube = False
        self._is_connected = True
        self._pending_signals = Tasks()
        self._frozen: list[psutil.Process] = []
        (folder / "faults").mkdir(parents=True, exist_ok=True)
        (folder / "lock").touch()
        self.repair()
        self.mounts = [
            Mount(folder, DEVICE_PATH, read_only=False),
            Mount(DRIVER, DRIVER_PATH / "jax_plugins" / "simulated_chips.py"),
        ]

    @property
    def faults(self) -> set[FaultKind]:
        return self._faults | {fault for fault, flag in self._striking_once.items() if flag.exists()}

    @property
    def variables(self) -> dict[str, str]:
        """What a GKE node gives a container that asks for its chips, and what makes JAX simulate them."""
        shape = self._shape
        mesh, host = shape.mesh_shape[:3], shape.host_shape[:3]
        wraps = len(shape.topology.split("x")) == 3 and all(side % 4 == 0 for side in mesh)
        of_the_pool = {
            "TPU_TOPOLOGY": shape.topology,
            "TPU_ACCELERATOR_TYPE": shape.generation.size_name(shape.chips),
            "TPU_HOST_BOUNDS": ",".join(str(whole // part) for whole, part in zip(mesh, host, strict=True)),
            "TPU_CHIPS_PER_HOST_BOUNDS": ",".join(map(str, host)),
            "TPU_TOPOLOGY_WRAP": ",".join([str(wraps).lower()] * 3),
        }
        return {
            # On a cube, GKE's device plugin does not know the topology.
            **({} if self._is_in_a_cube else of_the_pool),
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(shape.devices_per_host),
            "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo",
            "TPUSYSTEM_SIMULATED_CHIPS": str(DEVICE_PATH / "chips.json"),
        }

    def await_slice(self) -> None:
        """A cube's chips cannot be opened until a Slice connects them."""
        self._is_in_a_cube, self._is_connected = True, False
        self._publish()

    def connect(self, shape: Shape, position: int) -> None:
        self._shape, self._is_connected = shape, True
        self._coordinates = list(shape.host_coordinates(shape.host_origin(position)))
        self._publish()

    def inject(self, fault: FaultKind) -> None:
        if fault in self._striking_once:
            self._striking_once[fault].touch()
            return
        if fault in self._faults or (fault in SIGNALS and self._signal_holder(fault)):
            return
        self._faults.add(fault)
        self._publish()
        if fault in SIGNALS:
            self._pending_signals.start(self._signal_next_holder(fault))

    def repair(self) -> None:
        self._pending_signals.cancel()
        self._faults.clear()
        for flag in self._striking_once.values():
            flag.unlink(missing_ok=True)
        self._publish()
        while self._frozen:
            with suppress(psutil.NoSuchProcess):
                self._frozen.pop().resume()

    def _publish(self) -> None:
        coordinates = self._coordinates[:-1] if FaultKind.MISSING_CHIP in self._faults else self._coordinates
        description = {
            "deviceKind": self._shape.generation.device_kind,
            "coordinates": [] if FaultKind.NO_TPU in self._faults or not self._is_connected else coordinates,
            "heldBy": os.getpid() if FaultKind.BUSY in self._faults else None,
        }
        write_atomically(self._folder / "chips.json", json.dumps(description).encode())
        for fault in set(FaultKind) - set(_STRIKING_ONCE):
            flag = self._folder / "faults" / fault.value
            if fault in self._faults:
                flag.touch()
            else:
                flag.unlink(missing_ok=True)

    async def _signal_next_holder(self, fault: FaultKind) -> None:
        while not self._signal_holder(fault):
            await asyncio.sleep(0.02)
        self._faults.remove(fault)
        self._publish()

    def _signal_holder(self, fault: FaultKind) -> bool:
        # The kernel names the lock's holder by its id in our namespace, not in the container's.
        with (self._folder / "lock").open("rb") as lock:
            answer = fcntl.fcntl(lock, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        kind, *_, pid = FLOCK.unpack(answer)
        if kind == fcntl.F_UNLCK or pid <= 0:
            return False
        try:
            holder = psutil.Process(pid)
            holder.send_signal(SIGNALS[fault])
        except psutil.NoSuchProcess:
            return False
        if fault is FaultKind.HANG:
            self._frozen.append(holder)
        return True
