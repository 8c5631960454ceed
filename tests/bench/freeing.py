"""How soon a large delete is answered, and the CPU that it takes to free the data."""

import time
from collections.abc import Callable
from contextlib import closing

from .processes import BenchError
from .report import Table, milliseconds
from .resp import Link, load, name, pairs
from .setup import Setup
from .stores import Store, every_store

# A delete may leave a record in each partition.
PARTITIONS = 1024
# The share of a core that nodes with data may use beyond empty ones, as for reading it in search of damage.
QUIET_MARGIN = 0.05
# Less CPU than this is lost in the variation of the idle CPU.
NOISE_SECONDS = 0.02
# How long the nodes may stay busy, or keep too many records, without freeing any.
STALL_SECONDS = 150


class Meter:
    """The CPU that a store uses beyond its idle CPU. The store must be empty at first."""

    def __init__(self, store: Store, window: int) -> None:
        self.store = store
        self.window = window
        self.idle = self.await_quiet(window, limit=float("inf"))
        self.limit = 1.5 * self.idle + QUIET_MARGIN
        self.since = time.monotonic()
        self.before = store.cpu_seconds()

    def begin(self) -> None:
        """Waits until what a load left to do is done."""
        self.await_quiet(self.window, self.limit)
        self.since = time.monotonic()
        self.before = self.store.cpu_seconds()

    def until_freed(self, size: int) -> float:
        """The metrics alone would miss the engine's work, and the CPU alone would take a pause for the end."""
        last_share = self.await_quiet(2 * self.window, self.limit, records=PARTITIONS + size // 100)
        used = self.store.cpu_seconds() - self.before
        return used - min(self.idle, last_share) * (time.monotonic() - self.since)

    def await_quiet(self, seconds: int, limit: float, records: float = float("inf")) -> float:
        """The share of a core in the first stretch of `seconds` that is within `limit` and `records`."""
        progressed = time.monotonic()
        fewest = held = float("inf")
        samples: list[tuple[float, float]] = []
        while (now := time.monotonic()) < progressed + STALL_SECONDS:
            # Also while the idle CPU is measured, so that the cost of asking cancels out.
            held = self.store.freeable_records()
            if held < fewest:
                fewest = held
                progressed = now
            samples = [*samples[-seconds:], (now, self.store.cpu_seconds())]
            if held <= records and len(samples) > seconds:
                share = (samples[-1][1] - samples[0][1]) / (now - samples[0][0])
                if share <= limit:
                    return share
            time.sleep(1)
        if held > records:
            raise BenchError(f"a node of {self.store.label} has stopped freeing at {held:,} records")
        raise BenchError(f"{self.store.label} still used over {limit:.0%} of a core after {STALL_SECONDS} s")


# Makes and deletes data of a size. It returns the seconds of the timed requests, and the CPU of freeing.
Trial = Callable[[Link, Meter, int], tuple[list[float], float]]


def tenfold(setup: Setup, size: int, unit: str, requests: list[str], trial: Trial) -> Table:
    small = setup.scaled(size // 10)
    large = 10 * small
    table = Table(
        ["Store", "Nodes", *requests, f"CPU, {small:,}", f"CPU, {large:,}", "Ratio"],
        f"The times are for {large:,} {unit}. One run." if requests else f"The sizes are in {unit}. One run.",
    )
    for start in every_store(setup):
        with start() as store, closing(store.connect()) as link:
            meter = Meter(store, setup.seconds)
            _, of_small = trial(link, meter, small)
            times, of_large = trial(link, meter, large)
        ratio = f"{of_large / of_small:.1f}" if min(of_small, of_large) > NOISE_SECONDS else ""
        costs = f"{of_small:.2f} s", f"{of_large:.2f} s"
        table.add(store.name, store.state, *map(milliseconds, times), *costs, ratio)
    return table


def delete(setup: Setup) -> Table:
    """DEL of a set of a million members, and the CPU of freeing it."""

    def trial(link: Link, meter: Meter, size: int) -> tuple[list[float], float]:
        key = b"set-%d" % size
        load(meter.store.connect, size, lambda names: [([b"SADD", key, *names], len(names))])
        meter.begin()
        times = [link.call([b"DEL", key], 1)]
        link.call([b"SADD", key, b"new"], 1)
        times += [link.call([b"SCARD", key], 1), link.call([b"SMEMBERS", key], [b"new"])]
        cpu = meter.until_freed(size)
        link.call([b"SMEMBERS", key], [b"new"])
        return times, cpu

    return tenfold(setup, 1_000_000, "members", ["`DEL`", "Then `SCARD`", "Then `SMEMBERS`"], trial)


def flush(setup: Setup) -> Table:
    """DBSIZE and FLUSHDB of a million keys, and the CPU of freeing them."""

    def trial(link: Link, meter: Meter, size: int) -> tuple[list[float], float]:
        # New names, so that no key lands on a tombstone of the smaller trial.
        prefix = b"%d/" % size
        load(
            meter.store.connect, size, lambda names: [([b"MSET", *pairs([prefix + n for n in names])], b"OK")]
        )
        times = [link.call([b"DBSIZE"], size)]
        meter.begin()
        times += [link.call([b"FLUSHDB"], b"OK"), link.call([b"DBSIZE"], 0)]
        link.call([b"GET", prefix + name(size - 1)], None)
        cpu = meter.until_freed(size)
        link.call([b"DBSIZE"], 0)
        return times, cpu

    return tenfold(setup, 1_000_000, "keys", ["`DBSIZE`", "`FLUSHDB`", "Then `DBSIZE`"], trial)


def expiry(setup: Setup) -> Table:
    """The CPU of freeing a hash that has expired."""

    def trial(link: Link, meter: Meter, size: int) -> tuple[list[float], float]:
        key = b"hash-%d" % size
        load(meter.store.connect, size, lambda names: [([b"HSET", key, *pairs(names)], len(names))])
        meter.begin()
        link.call([b"PEXPIRE", key, b"500"], 1)
        cpu = meter.until_freed(size)
        link.call([b"HLEN", key], 0)
        return [], cpu

    return tenfold(setup, 200_000, "fields", [], trial)
