"""Gives a process that is running already the standard streams of an attempt."""

import os
import socket
import sys


def take_input(path: str) -> None:
    """The process leads a session, so a terminal that it opens becomes its own."""
    is_terminal = path.startswith("/dev/")
    descriptor = os.open(path, os.O_RDWR) if is_terminal else _receive_pipe(path)
    for standard in (0, 1, 2) if is_terminal else (0,):
        os.dup2(descriptor, standard)
    os.close(descriptor)
    # The old one has found that it can seek.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115


def _receive_pipe(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(path)
        return socket.recv_fds(agent, 1, 1)[1][0]
