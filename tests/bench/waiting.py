"""How soon a blocked client gets its item, and what idle ones cost."""

import resource
import statistics
import time
from contextlib import ExitStack, closing
from itertools import cycle, product

from .cluster import Cluster
from .processes import BenchError, Sandbox
from .report import Table, milliseconds
from .resp import Link, encode, name
from .setup import Setup

WAKES = 300
IDLE_WAITERS = 10_000


def waiting(setup: Setup) -> Table:
    """The time from a push to a blocked client's item, and the CPU that idle waiters use."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    table = Table(
        ["Namespace", "Engine", "Median", "99th percentile", "CPU with no waiter", f"With {IDLE_WAITERS:,}"],
        f"{WAKES} items, and shares of one core over {2 * setup.seconds} s.",
    )
    kinds = {"Transactional": ["--transactions"], "Ordinary": []}
    for (kind, flags), engine in product(kinds.items(), setup.engines):
        with Sandbox(setup.directory) as box, ExitStack() as links:
            cluster = Cluster(box, setup.ringkv, engine, 3, flags=flags)
            without = idle_share(setup, cluster)
            for number, node in zip(range(IDLE_WAITERS), cycle(cluster.nodes)):
                link = links.enter_context(closing(Link(node.resp_port)))
                link.socket.sendall(encode([b"BLPOP", name(number), b"0"]))
            await_blocked(box, cluster, IDLE_WAITERS)
            with_waiters = idle_share(setup, cluster)
            times = wake_times(cluster)
            await_blocked(box, cluster, IDLE_WAITERS)
        percentiles = statistics.quantiles(times, n=100)
        latencies = milliseconds(percentiles[49]), milliseconds(percentiles[98])
        table.add(kind, engine, *latencies, f"{without:.2%}", f"{with_waiters:.2%}")
    return table


def wake_times(cluster: Cluster) -> list[float]:
    times = []
    producer, consumer = (Link(node.resp_port) for node in cluster.nodes[:2])
    with closing(producer), closing(consumer):
        for number in range(WAKES):
            # Keys of their own, so that each node is the proposer of some.
            key = b"queue%d" % number
            consumer.socket.sendall(encode([b"BLPOP", key, b"0"]))
            time.sleep(0.02)
            start = time.perf_counter()
            producer.socket.sendall(encode([b"RPUSH", key, b"item"]))
            popped = consumer.reply()
            times.append(time.perf_counter() - start)
            if (popped, producer.reply()) != ([key, b"item"], 1):
                raise BenchError(f"BLPOP answered {popped!r}")
    return times


def idle_share(setup: Setup, cluster: Cluster) -> float:
    time.sleep(setup.seconds)
    start, before = time.monotonic(), cluster.cpu_seconds()
    time.sleep(2 * setup.seconds)
    return (cluster.cpu_seconds() - before) / (time.monotonic() - start)


def await_blocked(box: Sandbox, cluster: Cluster, count: int) -> None:
    def blocked_at(port: int) -> int:
        with closing(Link(port)) as link:
            link.socket.sendall(encode([b"INFO", b"clients"]))
            info = link.reply()
        assert isinstance(info, bytes)
        return int(info.partition(b"blocked_clients:")[2].split()[0])

    box.until("the clients to block", lambda: sum(blocked_at(it.resp_port) for it in cluster.nodes) == count)
