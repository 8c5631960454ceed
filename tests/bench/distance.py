"""What requests take when the nodes are far from each other, and near to their client."""

import asyncio
import statistics
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Self

from .cluster import Cluster
from .processes import BenchError, Sandbox
from .report import Table
from .resp import Command, Link, encode, name
from .setup import Setup

ROUND_TRIP = 0.02
SAMPLES = 15

Address = tuple[str, int]


class Port(asyncio.DatagramProtocol):
    def __init__(self, receive: Callable[[bytes, Address], None]) -> None:
        self.receive = receive

    def datagram_received(self, data: bytes, addr: Address) -> None:
        self.receive(data, addr)


def send(transport: asyncio.DatagramTransport, packet: bytes, to: Address) -> None:
    if not transport.is_closing():
        transport.sendto(packet, to)


class Relays:
    """Passes UDP between ports of loopback, and holds each packet for half a round trip."""

    def __init__(self, box: Sandbox, host: str = "127.0.0.1") -> None:
        self.box, self.host = box, host
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.transports: list[asyncio.DatagramTransport] = []

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for transport in self.transports:
            self.loop.call_soon_threadsafe(transport.close)
        self.loop.call_soon_threadsafe(self.loop.call_soon, self.loop.stop)
        self.thread.join()
        self.loop.close()

    def before(self, node_port: int) -> int:
        """The port of a new relay to this one."""
        port = self.box.port()
        asyncio.run_coroutine_threadsafe(self.open(port, ("127.0.0.1", node_port)), self.loop).result()
        return port

    def delay(self, packet: bytes, node: Address, is_reply: bool) -> float | None:
        """How long a packet to or from a node is held, or None if it is lost."""
        return ROUND_TRIP / 2

    async def open(self, port: int, node: Address) -> None:
        # Each peer gets a socket of its own toward the node, by which the replies find their way back.
        toward_node: dict[Address, asyncio.Task[asyncio.DatagramTransport]] = {}

        def from_peer(packet: bytes, peer: Address) -> None:
            def from_node(reply: bytes, sender: Address) -> None:
                if sender == node and (delay := self.delay(reply, node, is_reply=True)):
                    self.loop.call_later(delay, send, front, reply, peer)

            if peer not in toward_node:
                toward_node[peer] = self.loop.create_task(self.bind(0, from_node))
            if delay := self.delay(packet, node, is_reply=False):
                self.loop.call_later(delay, lambda: send(toward_node[peer].result(), packet, node))

        front = await self.bind(port, from_peer)

    async def bind(self, port: int, receive: Callable[[bytes, Address], None]) -> asyncio.DatagramTransport:
        bound, _ = await self.loop.create_datagram_endpoint(lambda: Port(receive), (self.host, port))
        self.transports.append(bound)
        return bound


def distance(setup: Setup) -> Table:
    """The time of a request in round trips, with 20 ms for one between any two nodes."""
    members = [name(number) for number in range(100)]
    # What to send first, and the pipeline to time. Each sample has a key of its own.
    cases: dict[str, Callable[[bytes], tuple[list[Command], list[Command]]]] = {
        "`GET`": lambda key: ([], [[b"GET", key]]),
        "`SET`": lambda key: ([], [[b"SET", key, b"v"]]),
        "`HSET`": lambda key: ([], [[b"HSET", key, b"f", b"v"]]),
        "`INCR`": lambda key: ([], [[b"INCR", key]]),
        "`HINCRBY`": lambda key: ([[b"HSET", key, b"f", b"1"]], [[b"HINCRBY", key, b"f", b"1"]]),
        "50 `RPUSH` on one key": lambda key: ([], [[b"RPUSH", key, b"v"] for _ in range(50)]),
        "`SPOP` of 100": lambda key: ([[b"SADD", key, b"stays", *members]], [[b"SPOP", key, b"100"]]),
        "`MGET` of 100": lambda key: ([], [[b"MGET", *(key + member for member in members)]]),
    }
    table = Table(
        ["Engine", "Command", "Fastest", "Median"],
        f"In round trips of {1000 * ROUND_TRIP:.0f} ms, syncs included, over {SAMPLES} keys.",
    )
    for engine in setup.engines:
        with Sandbox(setup.directory) as box, Relays(box) as relays:
            cluster = Cluster(box, setup.ringkv, engine, 3, advertise=relays.before)
            with closing(Link(cluster.nodes[0].resp_port)) as link:
                for label, case in setup.pick(cases).items():
                    trips = []
                    for sample in range(SAMPLES):
                        first, timed = case(f"{label}{sample}".encode())
                        pipeline_seconds(link, first)
                        trips.append(pipeline_seconds(link, timed) / ROUND_TRIP)
                    if min(trips) < 1:
                        raise BenchError("the nodes have found a way around the relays")
                    table.add(engine, label, f"{min(trips):.1f}", f"{statistics.median(trips):.1f}")
    return table


def pipeline_seconds(link: Link, commands: list[Command]) -> float:
    start = time.perf_counter()
    link.socket.sendall(b"".join(map(encode, commands)))
    for _ in commands:
        link.reply()
    return time.perf_counter() - start
