"""The memory, disk and CPU that nodes go on using for data that is gone, or was never there."""

import json
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection

from .cluster import Cluster
from .features import alternate
from .processes import BenchError, fetch
from .report import Table, milliseconds
from .resp import Link, name
from .scenarios import mebibytes, started
from .setup import Setup
from .stores import ALL_UP, ONE_DOWN, Starter, Store, ringkv, states, valkey

LOGIN_BYTES = 300
LOGIN_TTL = 5
LOGIN_LINKS = 8
SMALL_CACHE = "16MiB"
PERIODS = 5
SAMPLES_PER_PERIOD = 24
MAX_LAG_SECONDS = 10
LARGE_VALUE = 10 * 2**20


class Logins:
    """Logins at a fixed rate on one store, and what is measured in each period."""

    def __init__(self, store: Store, rate: int, period: int, start: float, stop: threading.Event) -> None:
        self.store = store
        self.rate = rate
        self.period = period
        self.start = start
        self.stop = stop
        self.latencies: list[list[float]] = [[] for _ in range(PERIODS)]
        self.memory = [0] * PERIODS
        self.disk = [0] * PERIODS
        self.tombstones = [""] * PERIODS

    def send(self, first: int) -> None:
        """One connection's share."""
        per_period = self.period * self.rate
        with closing(self.store.connect()) as link:
            for number in range(first, PERIODS * per_period, LOGIN_LINKS):
                value = os.urandom(LOGIN_BYTES)
                key = b"login:" + value[:16].hex().encode() if number else b"login:first"
                due = self.start + number / self.rate
                if self.stop.wait(due - time.monotonic()):
                    return
                link.call([b"SET", key, value, b"EX", b"%d" % LOGIN_TTL], b"OK")
                link.call([b"GET", key], value)
                if (latency := time.monotonic() - due) > MAX_LAG_SECONDS:
                    raise BenchError(f"{self.store.label} cannot keep up with the logins")
                self.latencies[number // per_period].append(latency)

    def sample(self, period: int, is_last: bool) -> None:
        self.memory[period] = max(self.memory[period], self.store.memory())
        self.disk[period] = max(self.disk[period], *self.store.disk())
        if is_last:
            self.tombstones[period] = self.store.tombstones()

    def row(self, period: int) -> list[str]:
        percentiles = statistics.quantiles(self.latencies[period], n=100)
        return [
            self.store.label,
            f"{period * self.period / 60:.2g}–{(period + 1) * self.period / 60:.2g}",
            milliseconds(percentiles[49]),
            milliseconds(percentiles[98]),
            mebibytes(self.memory[period]),
            mebibytes(self.disk[period]),
            self.tombstones[period],
        ]


def logins_with_small_cache(setup: Setup) -> Table:
    """The same, with a cache that fills within the run."""
    return logins(setup, SMALL_CACHE)


def logins(setup: Setup, cache: str | None = None) -> Table:
    """Latency, memory and disk under ten minutes of logins that expire."""
    peer = valkey(setup)
    rate = setup.scaled(500, least=10)
    period = setup.scaled(600 // PERIODS, least=2)
    table = Table(
        ["Store", "Minutes", "p50", "p99", "Memory", "Disk", "Tombstones"],
        f"{rate} logins/s on each store, of {LOGIN_BYTES} random bytes that expire after {LOGIN_TTL} s.",
    )
    for engine in setup.engines:
        starters: list[Starter] = [partial(ringkv, setup, engine, state, cache) for state in states(setup)]
        if engine == setup.engines[-1]:
            starters.append(peer)
        with ExitStack() as stack:
            stores = [stack.enter_context(start()) for start in starters]
            for run in log_in(stores, rate, period):
                with closing(run.store.connect()) as link:
                    link.call([b"GET", b"login:first"], None)
                for number in range(PERIODS):
                    table.add(*run.row(number))
    return table


def log_in(stores: list[Store], rate: int, period: int) -> list[Logins]:
    start = time.monotonic() + 1
    stop = threading.Event()
    runs = [Logins(store, rate, period, start, stop) for store in stores]
    with ThreadPoolExecutor(len(runs) * LOGIN_LINKS) as pool:
        senders = [pool.submit(run.send, first) for run in runs for first in range(LOGIN_LINKS)]
        try:
            for step in range(PERIODS * SAMPLES_PER_PERIOD):
                sleep_until(start + (step + 1) * period / SAMPLES_PER_PERIOD)
                for sender in senders:
                    if sender.done():
                        sender.result()
                number, within = divmod(step, SAMPLES_PER_PERIOD)
                for run in runs:
                    run.sample(number, is_last=within == SAMPLES_PER_PERIOD - 1)
            for sender in senders:
                sender.result()
        finally:
            stop.set()
    return runs


def sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))


def space(setup: Setup) -> Table:
    """The disk that idle nodes hold after all their large values are deleted."""
    keys = [name(number) for number in range(setup.scaled(30))]
    pause = setup.scaled(120)
    size = len(keys) * LARGE_VALUE
    table = Table(
        ["Store", "Nodes", "Empty", "More when written", f"More after {pause} s", "÷ the values"],
        f"{len(keys)} values of {mebibytes(LARGE_VALUE)}, each written five times.",
    )
    starters: list[Starter] = [partial(ringkv, setup, engine, ALL_UP) for engine in setup.engines]
    starters.append(valkey(setup))
    with ExitStack() as stack, ThreadPoolExecutor(len(starters)) as pool:
        stop = threading.Event()

        def row(store: Store, empty: list[int], written: int) -> list[str]:
            stop.wait(pause)
            left = growth(store, empty)
            return [
                store.name,
                store.state,
                *map(mebibytes, (max(empty), written, left)),
                f"{left / size:.2f}",
            ]

        # The stores are written in turn, and each one's pause begins with its own deletes.
        rows = []
        try:
            for start in starters:
                store = stack.enter_context(start())
                empty = store.disk()
                with closing(store.connect()) as link:
                    overwrite(link, keys)
                    written = growth(store, empty)
                    for key in keys:
                        link.call([b"DEL", key], 1)
                        link.call([b"GET", key], None)
                rows.append(pool.submit(row, store, empty, written))
            for pending in rows:
                table.add(*pending.result())
        finally:
            stop.set()
    return table


def overwrite(link: Link, keys: list[bytes]) -> None:
    noise = os.urandom(LARGE_VALUE)
    for turn in range(5):
        for key in keys:
            value = (b"%b/%d" % (key, turn) + noise)[:LARGE_VALUE]
            link.call([b"SET", key, value], b"OK")
            if turn == 4:
                link.call([b"GET", key], value)


def growth(store: Store, empty: list[int]) -> int:
    return max(now - before for now, before in zip(store.disk(), empty))


def namespaces(setup: Setup) -> Table:
    """Idle CPU and the time of a join, with one empty namespace and with 128."""
    many = setup.scaled(128, least=2)
    table = Table(
        ["Engine", "Nodes", "CPU, 1", f"CPU, {many}", "Ratio", "Join, 1", f"Join, {many}", "Ratio"],
        f"CPU is a node's mean share of a core over {4 * setup.seconds} s. The median of {setup.runs} joins.",
    )
    for engine in setup.engines:
        for state in states(setup):
            with started(setup, engine, 9) as plain, started(setup, engine, 9) as crowded:
                create_namespaces(crowded, many)
                clusters = plain, crowded
                if state == ONE_DOWN:
                    for cluster in clusters:
                        cluster.kill_last()
                shares = idle_shares(setup, clusters)
                joins = alternate(setup, *(partial(join_time, cluster) for cluster in clusters))
            cells = [*(f"{share:.2%}" for share in shares), f"{shares[1] / shares[0]:.2f}"]
            cells += [*(f"{seconds:.2f} s" for seconds in joins), f"{joins[1] / joins[0]:.2f}"]
            table.add(engine, state, *cells)
    return table


def create_namespaces(cluster: Cluster, total: int) -> None:
    """`default` counts as one."""
    with closing(HTTPConnection("127.0.0.1", cluster.nodes[0].port, timeout=60)) as link:
        for number in range(1, total):
            link.request("PUT", f"/v1/namespaces/empty{number}", b"{}")
            reply = link.getresponse()
            content = reply.read()
            if reply.status not in (200, 201):
                raise BenchError(f"creating a namespace: {content[:300]!r}")

    def knows_all(port: int) -> bool:
        return len(json.loads(fetch(port, "/v1/namespaces"))["items"]) == total

    cluster.box.until("the namespaces", lambda: all(knows_all(node.port) for node in cluster.nodes))


def idle_shares(setup: Setup, clusters: tuple[Cluster, ...]) -> list[float]:
    time.sleep(2 * setup.seconds)
    start = time.monotonic()
    before = [cluster.cpu_seconds() for cluster in clusters]
    time.sleep(4 * setup.seconds)
    used = [(each.cpu_seconds() - earlier) / len(each.nodes) for each, earlier in zip(clusters, before)]
    return [seconds / (time.monotonic() - start) for seconds in used]


def join_time(cluster: Cluster) -> float:
    start = time.monotonic()
    cluster.add()
    cluster.settle(600)
    return time.monotonic() - start
