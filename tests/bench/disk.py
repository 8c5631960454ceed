"""Gets of data that is not in memory."""

import signal
import statistics
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from .cluster import Cluster
from .processes import BenchError, Sandbox, run
from .report import Table
from .setup import Setup

SMALL_CACHE = ["--cache-size", "16MiB"]
# An idle node moves its log into the engine after 3 s.
CHECKPOINT_SECONDS = 6


def slow_disk(setup: Setup) -> Table:
    """Gets when each read of the disk takes 1 ms, and what else is served meanwhile."""
    keys = 3 * setup.keys
    table = Table(
        [
            "Engine",
            "Keys",
            "Gets/s, 1 in flight",
            "64 in flight",
            "Ratio",
            "Cached get p99",
            "`/healthz` p99",
        ],
        f"Values of 500 bytes and a cache of 16 MiB, {setup.seconds} s a cell.",
    )
    cold = f"--keys {keys} --value-size 500"
    cached = "--keys 100 --prefix cached/"
    for engine in setup.engines:
        with Sandbox(setup.directory) as box:
            library = box.path / "slow_reads.so"
            run("cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("slow_reads.c"), "-o", library)
            preload = {"LD_PRELOAD": str(library)}
            cluster = Cluster(box, setup.ringkv, engine, 3, flags=SMALL_CACHE, variables=preload)
            cluster.bench(f"--workload load {cold}")
            time.sleep(CHECKPOINT_SECONDS)
            cluster.bench(f"--workload load {cached}")
            for node in cluster.nodes:
                node.process.send_signal(signal.SIGUSR2)

            gets = f"--workload c --duration {setup.seconds}"
            one, many = (
                cluster.bench(f"{gets} {cold} --concurrency {count}")["all"]["per_second"]
                for count in (1, 64)
            )
            flood = cluster.begin(f"--workload c --duration {4 * setup.seconds} {cold}", name="flood")
            flood.await_start()
            beside = cluster.bench(f"{gets} {cached} --rate 200")["all"]["p99_ms"]
            health = health_p99(cluster, setup.seconds)
            if flood.stop()["all"]["failed"]:
                raise BenchError("gets of the flood failed")
        rates = f"{one:,.0f}", f"{many:,.0f}", f"{many / one:.1f}"
        table.add(engine, f"{keys:,}", *rates, f"{beside:.1f} ms", f"{health:.1f} ms")
    return table


def health_p99(cluster: Cluster, seconds: int) -> float:
    """In milliseconds."""
    times = []
    end = time.monotonic() + seconds
    with closing(HTTPConnection("127.0.0.1", cluster.nodes[0].port, timeout=10)) as link:
        while (start := time.monotonic()) < end:
            link.request("GET", "/healthz")
            reply = link.getresponse()
            reply.read()
            if reply.status != 200:
                raise BenchError(f"/healthz answered {reply.status}")
            times.append(time.monotonic() - start)
            time.sleep(0.005)
    return 1000 * statistics.quantiles(times, n=100)[-1]
