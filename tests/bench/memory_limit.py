"""A node that holds ten times the memory that it may use."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .cluster import Cluster
from .processes import BenchError, Sandbox, peak_memory
from .report import Table
from .scenarios import mebibytes
from .setup import Setup

LIMIT = 256 * 2**20
CACHE = ["--cache-size", "32MiB"]
VALUE_BYTES = 4000
KEYS = 10 * LIMIT // VALUE_BYTES + 1


@contextmanager
def limited_group() -> Iterator[Path]:
    """A cgroup within this process's own. Its limit covers the page cache too."""
    own = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if not own:
        raise BenchError("this needs the memory controller of cgroup v1")
    group = Path("/sys/fs/cgroup/memory", own[1], f"ringkv-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(LIMIT))
        yield group
    finally:
        group.rmdir()


def memory_limit(setup: Setup) -> Table:
    """One node with ten times more data than its memory, page cache included."""
    table = Table(
        ["Engine", "Disk", "New keys/s", "Gets/s, 1 in flight", "64 in flight", "Its p99", "Peak memory"],
        f"{KEYS:,} values of {VALUE_BYTES:,} bytes, a limit of {mebibytes(LIMIT)} and a cache of 32 MiB.",
    )
    data = f"--keys {KEYS} --value-size {VALUE_BYTES}"
    for engine in setup.engines:
        with limited_group() as group, Sandbox(setup.directory) as box:
            cluster = Cluster(box, setup.ringkv, engine, 1, flags=CACHE)
            node = cluster.nodes[0]
            (group / "cgroup.procs").write_text(str(node.process.pid))
            load = cluster.bench(f"--workload load {data}")["all"]
            gets = f"--workload c --duration {setup.seconds} {data}"
            one, many = (cluster.bench(f"{gets} --concurrency {count}")["all"] for count in (1, 64))
            rates = (f"{run['per_second']:,.0f}" for run in (load, one, many))
            disk, memory = mebibytes(cluster.disk_bytes(node)), mebibytes(peak_memory(node.process))
        table.add(engine, disk, *rates, f"{many['p99_ms']:.1f} ms", memory)
    return table
