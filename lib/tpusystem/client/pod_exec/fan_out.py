"""Does one thing on many workers at once."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tpusystem.client.kube import interruptible
from tpusystem.client.pod_exec.channel import Channel

Track = Callable[[Channel], None]

T = TypeVar("T")


def on_each(count: int, act: Callable[[int, Track], T], at_once: int) -> list[T]:
    """After an error or Ctrl-C it closes the channels that `act` has tracked, and starts no more."""
    channels: set[Channel] = set()
    stopped = threading.Event()

    def act_on(index: int) -> T:
        own: list[Channel] = []

        def track(channel: Channel) -> None:
            own.append(channel)
            channels.add(channel)
            if stopped.is_set():
                channel.close()

        try:
            return act(index, track)
        finally:
            channels.difference_update(own)

    threads = ThreadPoolExecutor(at_once)
    try:
        futures = [threads.submit(act_on, index) for index in range(count)]
        return list(map(interruptible.result_of, futures))
    finally:
        stopped.set()
        threads.shutdown(wait=False, cancel_futures=True)
        for channel in channels.copy():
            channel.close()
        threads.shutdown()
