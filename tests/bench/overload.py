"""What a cluster does with more requests than it can take."""

import os
import signal
import time
from collections.abc import Iterator
from itertools import product
from statistics import median

from .cluster import Cluster, Load
from .processes import BenchError
from .report import Table
from .scenarios import started
from .setup import Setup

CONNECTIONS = 15_000
# After the load, a request that takes longer than this has not recovered.
CALM_MS = 100
# A generator that is behind its schedule goes on sending for so many seconds.
OVERTIME = 2


def overload(setup: Setup) -> Table:
    """Puts at 1, 2 and 5 times the peak rate, and then with one slow node."""
    *cores, last = sorted(os.sched_getaffinity(0))
    if not cores:
        raise BenchError("the nodes and the generator need a core each")
    cases = setup.pick({"small": "200B", "large": "32KiB"})
    table = Table(
        ["Engine", "Load", "Offered/s", "Sent/s", "Succeeded/s", "÷ best", "Refused", "Recovery"],
        f"{4 * setup.seconds} s a flood, and {2 * setup.seconds} s a run with 64 in flight.",
    )
    for engine, size in product(setup.engines, cases.values()):
        # Children inherit this, so the generator cannot take the nodes' time.
        os.sched_setaffinity(0, cores)
        try:
            with started(setup, engine) as cluster:
                os.sched_setaffinity(0, [last])
                for label, *cells in rows(setup, cluster, f"--keys 20000 --value-size {size}"):
                    table.add(engine, f"{size}, {label}", *cells)
        finally:
            os.sched_setaffinity(0, [*cores, last])
    return table


def rows(setup: Setup, cluster: Cluster, data: str) -> Iterator[list[str]]:
    # A new key costs less than an overwrite, so every run must find all the keys there.
    cluster.bench(f"--workload load {data}")
    flags = f"--workload write {data}"

    def capacity() -> float:
        return cluster.begin(f"{flags} --duration {2 * setup.seconds}", 3).report()["all"]["per_second"]

    capacities, floods = [capacity()], {}
    for name, times in {"1×": 1, "2×": 2, "5×": 5, "5×, a slow node": 5}.items():
        floods[name] = flood(setup, cluster, flags, round(times * median(capacities)), "slow" in name)
        capacities.append(capacity())
    usual = median(capacities)
    best = max(usual, *(rates[-1] for rates, _ in floods.values()))
    spread = f"{usual:,.0f} ({min(capacities):,.0f}–{max(capacities):,.0f})"
    yield ["64 in flight", "", "", spread, f"{usual / best:.2f}", "", ""]
    for name, (rates, rest) in floods.items():
        yield [name, *(f"{rate:,.0f}" for rate in rates), f"{rates[-1] / best:.2f}", *rest]


def flood(
    setup: Setup, cluster: Cluster, flags: str, rate: int, is_slow: bool
) -> tuple[list[float], list[str]]:
    """The rates that were offered, sent and successful, and then the share refused and the time to recover."""
    seconds = 4 * setup.seconds
    load = cluster.begin(f"{flags} --rate {rate} --concurrency {CONNECTIONS} --duration {seconds}", 3)
    load.await_start()
    end = time.time() + seconds
    while time.time() < end:
        # The slow node runs for half of the time.
        for number in signal.SIGSTOP, signal.SIGCONT:
            cluster.nodes[-1].process.send_signal(number if is_slow else signal.SIGCONT)
            time.sleep(0.05)
    report = load.report()
    overtime = OVERTIME if report["unsent"] else 0
    summary, refused = report["all"], report["errors"].get("overloaded", {"count": 0})["count"]
    probe = cluster.begin(f"{flags} --rate 50 --duration 5 --interval 100ms", 3)
    recovery = calm_since(probe, end + overtime)
    # The run goes on until the last held refusal is out, and the nodes idle meanwhile.
    rates = [rate, summary["requests"] / (seconds + overtime), sum(report["successes"][:seconds]) / seconds]
    return rates, [f"{refused / summary['requests']:.0%}", f"{recovery:.1f} s"]


def calm_since(probe: Load, end: float) -> float:
    """Seconds from the last request of a load being sent until none of the probe's fails or is slow."""
    report = probe.report()
    troubled = [
        at + 1 for at, step in enumerate(report["timeline"]) if step["failed"] or step["max_ms"] > CALM_MS
    ]
    return report["started"] + max(troubled, default=0) * report["interval_seconds"] - end
