"""Gets and sets in Memcached's protocol, from memcaslap."""

import shutil
import socket
import statistics
from collections.abc import Callable
from functools import partial

from .cluster import Cluster
from .peers import IN_FLIGHT, LOCAL, find
from .processes import BenchError, Sandbox, run
from .report import Table
from .setup import Setup

MEMORY_MIB = 2048


class CacheCluster(Cluster):
    """Its first node speaks Memcached's protocol."""

    def addressing(self, name: str, port: int) -> tuple[list[str], dict[str, str]]:
        flags, variables = super().addressing(name, port)
        if not self.nodes:
            self.memcached_port = self.box.port()
            flags += ["--memcached", f"{LOCAL}:{self.memcached_port}"]
        return flags, variables


def memcached(setup: Setup) -> Table:
    """Gets and sets in a memory namespace, beside memcached."""
    if missing := [program for program in ("memcached", "memcaslap") if not shutil.which(program)]:
        raise BenchError(f"cannot find {', '.join(missing)}: see docs/performance.md")
    cases: dict[str, tuple[str, int, Callable[[Sandbox], int]]] = setup.pick(
        {
            "three": ("ringkv", 3, partial(start_ringkv, setup, 3)),
            "one": ("ringkv", 1, partial(start_ringkv, setup, 1)),
            "memcached": ("memcached", 1, start_memcached),
        }
    )
    runs: dict[str, list[list[float]]] = {name: [] for name in cases}
    for _ in range(setup.runs):
        for name, (_, _, start) in cases.items():
            with Sandbox(setup.directory) as box:
                port = start(box)
                runs[name].append([rate(setup, box, port, sets) for sets in (1, 0)])

    table = Table(
        ["Store", "Nodes", "Sets/s", "Range", "Gets/s", "Range"],
        f"The median and range of {setup.runs} runs of {setup.seconds} s, which take turns.",
    )
    for name, (store, nodes, _) in cases.items():
        cells = []
        for rates in zip(*runs[name]):
            cells += [f"{statistics.median(rates):,.0f}", f"{min(rates):,.0f}–{max(rates):,.0f}"]
        table.add(store, str(nodes), *cells)
    return table


def start_ringkv(setup: Setup, size: int, box: Sandbox) -> int:
    cluster = CacheCluster(box, setup.ringkv, setup.engines[0], size, redis=False)
    settings = "--storage", "memory", "--max-bytes", f"{MEMORY_MIB}MiB"
    run(
        setup.ringkv,
        "namespace",
        "create",
        "memcached",
        *settings,
        "--url",
        f"http://{LOCAL}:{cluster.nodes[0].port}",
    )
    return cluster.memcached_port


def start_memcached(box: Sandbox) -> int:
    port = box.port()
    box.start("memcached", "memcached", "-l", LOCAL, "-p", port, "-m", MEMORY_MIB, "-u", "nobody")
    box.until("memcached to listen", lambda: socket.create_connection((LOCAL, port))).close()
    return port


def rate(setup: Setup, box: Sandbox, port: int, share_of_sets: int) -> float:
    """For gets alone, memcaslap first sets the keys, and does not count that."""
    mix = box.path / "mix"
    mix.write_text(f"key\n16 16 1\nvalue\n200 200 1\ncmd\n0 {share_of_sets}\n1 {1 - share_of_sets}\n")
    flags = f"-s {LOCAL}:{port} -T 1 -c {IN_FLIGHT} -w 1k -t {setup.seconds}s".split()
    out = run("memcaslap", *flags, "-F", mix, timeout=setup.seconds + 120)
    if "ERROR" in out or find(r"get_misses: (\d+)", out) != "0":
        raise BenchError(f"requests failed:\n{out[-2000:]}")
    return float(find(r"TPS: (\d+)", out))
