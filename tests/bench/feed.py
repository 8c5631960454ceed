"""What a change feed costs the writers of its namespace."""

import json
import signal
import statistics
import time

from .cluster import Cluster
from .processes import BenchError, run
from .report import Table
from .scenarios import started
from .setup import Setup

CASES = "No feed", "A feed", "A feed and a follower"


def feed(setup: Setup) -> Table:
    """Puts with a change feed and without."""
    table = Table(
        ["Engine", "Namespace", "Puts/s", "Range", "÷ no feed"],
        f"The median and range of {setup.runs} runs of {setup.seconds} s, which take turns.",
    )
    for engine in setup.engines:
        rates: dict[str, list[float]] = {case: [] for case in CASES}
        for _ in range(setup.runs):
            for case in CASES:
                with started(setup, engine, redis=False) as cluster:
                    rates[case].append(put_rate(setup, cluster, case))
        for case, runs in rates.items():
            rate = statistics.median(runs)
            share = rate / statistics.median(rates[CASES[0]])
            table.add(engine, case, f"{rate:,.0f}", f"{min(runs):,.0f}–{max(runs):,.0f}", f"{share:.2f}")
    return table


def put_rate(setup: Setup, cluster: Cluster, case: str) -> float:
    url = "--url", f"http://127.0.0.1:{cluster.nodes[1].port}"
    if case != CASES[0]:
        # So brief that old rows are being dropped too.
        kept_for = "1h" if case == CASES[2] else "1s"
        run(setup.ringkv, "namespace", "set", "default", "--changes", kept_for, *url)
    follower = cluster.box.start("watch", setup.ringkv, "watch", "--json", *url) if case == CASES[2] else None
    flags = f"--workload write --protocol quic --keys {setup.keys} --duration"
    cluster.bench(f"{flags} 3s")
    rate = cluster.bench(f"{flags} {setup.seconds}s")["all"]["per_second"]
    if follower:
        time.sleep(0.1)
        follower.send_signal(signal.SIGINT)
        with open(cluster.box.path / "watch.out", "rb") as changes:
            if follower.wait(60) or "key" not in json.loads(changes.readline() or "{}"):
                raise BenchError(f"ringkv watch: {cluster.box.messages('watch')}")
    return rate
