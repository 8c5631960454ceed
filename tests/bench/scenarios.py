"""The benchmarks of ringkv alone."""

import json
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from .cluster import Cluster, Report, Step
from .processes import BenchError, Sandbox, cpu_seconds, fetch, peak_memory
from .report import Table
from .setup import Setup

FAULT_RATE = 2000
# A coordinator turns away from a silent node within this many seconds.
OVERDUE = 0.1


@contextmanager
def started(
    setup: Setup, engine: str, size: int = 3, redis: bool = True, flags: Sequence[str] = ()
) -> Iterator[Cluster]:
    with Sandbox(setup.directory) as box:
        yield Cluster(box, setup.ringkv, engine, size, redis, flags)


def protocols(setup: Setup) -> Table:
    """Peak rates over HTTP and over the native QUIC client."""
    cases = setup.pick(
        {
            "get": ("Gets", "--workload c"),
            "put": ("Puts", "--workload write"),
            "a": ("A, Zipfian", "--workload a --distribution zipfian"),
            "b": ("B, Zipfian", "--workload b --distribution zipfian"),
        }
    )
    table = Table(
        ["Engine", "Workload", "HTTP/s", "QUIC/s", "QUIC ÷ HTTP", "CPU, HTTP", "CPU, QUIC"],
        f"{setup.keys:,} keys, {setup.seconds} s a cell.",
    )
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            cluster.bench(f"--workload load --keys {setup.keys}")
            for label, flags in cases.values():
                flags += f" --keys {setup.keys} --duration {setup.seconds}"
                (http, http_cpu), (quic, quic_cpu) = (
                    rate_and_cost(cluster, f"{flags} --protocol {protocol}") for protocol in ("http", "quic")
                )
                rates = f"{http:,.0f}", f"{quic:,.0f}", f"{quic / http:.2f}"
                table.add(engine, label, *rates, f"{http_cpu:.0f} µs", f"{quic_cpu:.0f} µs")
    return table


def rate_and_cost(cluster: Cluster, flags: str) -> tuple[float, float]:
    """Requests per second, and the microseconds of CPU that all nodes spend on one."""
    before = cluster.cpu_seconds()
    summary = cluster.bench(flags)["all"]
    return summary["per_second"], (cluster.cpu_seconds() - before) * 1e6 / summary["requests"]


@dataclass
class Strain:
    label: str
    workload: str = "a"
    value_size: str = "200"
    keys: int | None = None
    connections: int = 64
    joins: bool = False


def latency(setup: Setup) -> Table:
    """Percentiles at half of the peak rate: plain, and under four kinds of strain."""
    cases = setup.pick(
        {
            "get": Strain("Gets", "c"),
            "put": Strain("Puts", "write"),
            "a": Strain("A"),
            "hot": Strain("A, one hot key", keys=1),
            "large": Strain("A, 1 MiB values", value_size="1MiB", keys=200),
            "connections": Strain("A, 10,000 connections", connections=10_000),
            "join": Strain("A, while a node joins", joins=True),
        }
    )
    table = Table(
        ["Engine", "Workload", "Peak/s", "Offered/s", "Seconds", "p50", "p99", "p99.9", "Max", "Failed"],
        f"{setup.keys:,} keys, or 200 of 1 MiB. Latencies are in milliseconds.",
    )
    for engine, case in product(setup.engines, cases.values()):
        # A Redis listener would take half of the connections that the limit on open files allows.
        with started(setup, engine, redis=False) as cluster:
            flags = f"--keys {case.keys or setup.keys} --value-size {case.value_size}"
            cluster.bench(f"{flags} --workload load --concurrency {64 if case.keys is None else 8}")
            flags += f" --workload {case.workload}"
            peak = cluster.begin(f"{flags} --duration {setup.seconds}").report()["all"]["per_second"]
            rate = max(1, round(peak / 2))
            flags += f" --rate {rate} --concurrency {case.connections}"
            if case.joins:
                report = during_join(cluster, flags)
            else:
                report = cluster.begin(f"{flags} --duration {3 * setup.seconds}").report()
        summary = report["all"]
        times = report["seconds"], summary["p50_ms"], summary["p99_ms"], summary["p999_ms"], summary["max_ms"]
        rates, failed = (f"{peak:,.0f}", f"{rate:,}"), summary["failed"] + report["unsent"]
        table.add(engine, case.label, *rates, *(f"{t:,.1f}" for t in times), f"{failed:,}")
    return table


def during_join(cluster: Cluster, flags: str) -> Report:
    load = cluster.begin(f"{flags} --duration 610")
    load.await_start()
    cluster.add()
    cluster.settle(600)
    return load.stop()


def scale(setup: Setup) -> Table:
    """Rates, memory, disk and restart time as the keys grow tenfold."""
    sizes = setup.pick({"small": 3 * setup.keys, "large": 30 * setup.keys})
    table = Table(
        ["Engine", "Keys", "New keys/s", "Overwrites/s", "Gets/s", "Peak memory", "Disk", "Restart"],
        f"Overwrites and gets run for {2 * setup.seconds} s each.",
    )
    for engine, keys in product(setup.engines, sizes.values()):
        with started(setup, engine) as cluster:
            rates = [closing_rate(cluster.bench(f"--workload load --keys {keys} --interval 10ms"))]
            for workload in ("write", "c"):
                report = cluster.bench(f"--workload {workload} --keys {keys} --duration {2 * setup.seconds}")
                rates.append(report["all"]["per_second"])
            memory = max(peak_memory(node.process) for node in cluster.nodes)
            disk = max(map(cluster.disk_bytes, cluster.nodes))
            restart = crash_and_restart(cluster)
            memory = max(memory, peak_memory(cluster.nodes[-1].process))
        cells = *(f"{rate:,.0f}" for rate in rates), mebibytes(memory), mebibytes(disk), f"{restart:.1f} s"
        table.add(engine, f"{keys:,}", *cells)
    return table


def closing_rate(report: Report) -> float:
    """Requests per second in the last third of the run."""
    skipped = len(report["timeline"]) * 2 // 3
    requests = sum(step["requests"] for step in report["timeline"][skipped:])
    return requests / (report["seconds"] - skipped * report["interval_seconds"])


def crash_and_restart(cluster: Cluster) -> float:
    node = cluster.nodes[-1]
    node.process.kill()
    node.process.wait()
    start = time.monotonic()
    node.process = cluster.serve(node.name, node.port, node.resp_port)
    cluster.box.until("a read of all copies", lambda: fetch(node.port, "/v1/kv/default/bench/0?r=all"), 600)
    return time.monotonic() - start


def faults(setup: Setup) -> Table:
    """What requests suffer when one node of five is frozen or killed."""
    cases = setup.pick(
        {
            f"{fault}-{protocol}": (fault, number, protocol)
            for fault, number in (("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL))
            for protocol in ("http", "quic")
        }
    )
    table = Table(
        ["Engine", "Fault", "Failed at first", "Slowest at first", "Failed later", "Slowest later"],
        f"Workload A at {FAULT_RATE:,} requests/s, for about {2 * setup.seconds} s after the fault.",
    )
    for engine, (fault, number, protocol) in product(setup.engines, cases.values()):
        with started(setup, engine, 5) as cluster:
            cluster.bench("--workload load")
            flags = f"--protocol {protocol} --rate {FAULT_RATE} --concurrency 512 --interval 5ms"
            load = cluster.begin(f"{flags} --duration {2 + 2 * setup.seconds}", entries=4)
            load.await_start()
            time.sleep(2)
            cluster.nodes[-1].process.send_signal(number)
            noticed = time.time() + OVERDUE
            report = load.report()
        split = int((noticed - report["started"]) / report["interval_seconds"])
        first, later = harm(report["timeline"][:split]), harm(report["timeline"][split:], report["unsent"])
        table.add(engine, f"{fault.capitalize()}, {protocol.upper()}", *first, *later)
    return table


def harm(steps: list[Step], unsent: int = 0) -> tuple[str, str]:
    failed = sum(step["failed"] for step in steps) + unsent
    return f"{failed:,}", f"{max(step['max_ms'] for step in steps):,.0f} ms" if steps else "none sent"


def repair(setup: Setup) -> Table:
    """What anti-entropy costs, by how many keys differ."""
    keys = 10 * setup.keys
    cases = setup.pick({"none": 0, "one": 1, "thousand": min(1000, keys), "all": keys})
    table = Table(["Engine", "Keys that differ", "Traffic", "Time"], f"Each node holds {keys:,} keys.")
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            cluster.bench(f"--workload load --keys {keys}")
            *others, stale = cluster.nodes
            for count in cases.values():
                cluster.restart(stale)
                cluster.stop(stale)
                if count:
                    cluster.bench(f"--workload load --keys {count}")
                # Their hints would leave anti-entropy nothing to do.
                for node in others:
                    cluster.restart(node)
                start, before = time.monotonic(), loopback_bytes()
                cluster.restart(stale)
                seconds, traffic = time.monotonic() - start, loopback_bytes() - before
                located = json.loads(fetch(stale.port, f"/v1/locate/default/bench/{max(0, count - 1)}"))
                if len({replica["digest"] for replica in located["replicas"]}) != 1:
                    raise BenchError(f"the replicas still differ: {located}")
                table.add(engine, f"{count:,}", f"{traffic / 1024:,.0f} KiB", f"{seconds:.1f} s")
    return table


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


def idle(setup: Setup) -> Table:
    """The CPU that a node uses with no requests."""
    sizes = setup.pick({"3": 3, "5": 5})
    table = Table(
        ["Engine", "Nodes", "Mean share of a core", "Busiest node"],
        f"{setup.keys:,} keys, for {6 * setup.seconds} s from {2 * setup.seconds} s after the last write.",
    )
    for engine, size in product(setup.engines, sizes.values()):
        with started(setup, engine, size) as cluster:
            cluster.bench(f"--workload load --keys {setup.keys}")
            time.sleep(2 * setup.seconds)
            start, before = time.monotonic(), [cpu_seconds(node.process) for node in cluster.nodes]
            time.sleep(6 * setup.seconds)
            used = [cpu_seconds(node.process) - earlier for node, earlier in zip(cluster.nodes, before)]
            shares = [seconds / (time.monotonic() - start) for seconds in used]
            # A node that had died would have used nothing.
            cluster.settle()
        table.add(engine, str(size), f"{sum(shares) / size:.2%}", f"{max(shares):.2%}")
    return table


def mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
