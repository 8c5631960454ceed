"""One client's latency beside many that have stopped reading."""

import os
import resource
import statistics
import time
from contextlib import ExitStack, closing

from .processes import resident_memory
from .report import Table, milliseconds
from .resp import Link, encode
from .scenarios import mebibytes
from .setup import Setup
from .stores import ALL_UP, Store, ringkv

STALLED_CLIENTS = 200
PIPELINE = 500
VALUES = {"100 KB": 100_000, "10 MiB": 10 * 2**20}
# On top of what the node has when the clients arrive.
MEMORY_CAP = 2**30


def stalled(setup: Setup) -> Table:
    """Latency and memory beside 200 clients that do not read their replies."""
    table = Table(
        ["Engine", "Values", "Usual", "At first", "Ratio", "Later", "Ratio", "Memory, usual", "Memory, most"],
        f"{STALLED_CLIENTS} clients that have each asked for a value {PIPELINE} times. "
        f"Times are the p99 of a period of {2 * setup.seconds} s.",
    )
    for engine in setup.engines:
        for label, size in VALUES.items():
            with ringkv(setup, engine, ALL_UP) as store:
                table.add(engine, label, *measure(store, size, 2 * setup.seconds))
    return table


def measure(store: Store, size: int, seconds: float) -> list[str]:
    node = store.processes[0]
    with ExitStack() as stack:
        link = stack.enter_context(closing(store.connect()))
        link.call([b"SET", b"large", os.urandom(size)], b"OK")
        usual = p99(link, seconds)
        memory = resident_memory(node)
        cap = status_bytes(node.pid, "VmData") + MEMORY_CAP
        resource.prlimit(node.pid, resource.RLIMIT_DATA, (cap, cap))

        for _ in range(STALLED_CLIENTS):
            client = stack.enter_context(closing(store.connect()))
            client.socket.sendall(encode([b"GET", b"large"]) * PIPELINE)
        at_first, later = p99(link, seconds), p99(link, seconds)
        most = status_bytes(node.pid, "VmHWM")
    periods = [cell for it in (at_first, later) for cell in (milliseconds(it), f"{it / usual:.2f}")]
    return [milliseconds(usual), *periods, mebibytes(memory), mebibytes(most)]


def p99(link: Link, seconds: float) -> float:
    """Of a `SET` and a `GET` in turn, one at a time."""
    latencies = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        value = os.urandom(200)
        latencies += [link.call([b"SET", b"small", value], b"OK"), link.call([b"GET", b"small"], value)]
    return statistics.quantiles(latencies, n=100)[98]


def status_bytes(process_id: int, name: str) -> int:
    with open(f"/proc/{process_id}/status", encoding="ascii") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(f"{name}:"))
