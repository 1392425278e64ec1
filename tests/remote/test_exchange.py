import queue
import socket
import threading
from contextlib import suppress

from tpusystem.remote.exchange import Exchange
from tpusystem.remote.frames import CHUNK_BYTES, SocketStream
from tpusystem.remote.packets import Packet, Topic


def connect(*sides):
    """Returns the function that cuts the connection."""
    ends = socket.socketpair()

    def serve(side, end):
        with suppress(EOFError):
            side.serve(SocketStream(end))

    threads = [threading.Thread(target=serve, args=pair) for pair in zip(sides, ends, strict=True)]
    for thread in threads:
        thread.start()

    def cut():
        SocketStream(ends[0]).hang_up()
        for thread, end in zip(threads, ends, strict=True):
            thread.join()
            end.close()

    return cut


def test_each_packet_comes_once_and_in_order_over_connections_that_break():
    inbox = queue.SimpleQueue()
    sender, receiver = Exchange(lambda _: None), Exchange(inbox.put)
    payloads = [bytes([number]) * (number * CHUNK_BYTES // 20) for number in range(60)]
    for payload in payloads:
        sender.send(Packet(Topic.BYTES, {}, payload))

    received, cut = [], connect(sender, receiver)
    for number in range(len(payloads)):
        received.append(inbox.get(timeout=60).payload)
        receiver.confirm()
        if number % 7 == 0:
            cut()
            cut = connect(sender, receiver)

    assert sender.wait_until_taken(60)
    cut()
    assert (received == payloads, inbox.empty(), sender.backlog_bytes) == (True, True, 0)
