"""What collections, scans, batches, conditional writes, the Redis protocol and backups cost."""

import json
import os
import random
import socket
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from hashlib import file_digest
from http.client import HTTPConnection

from .cluster import PATIENCE, Cluster
from .processes import BenchError, peak_memory, run
from .report import Table
from .scenarios import mebibytes, started
from .setup import Setup

# valkey-benchmark puts a random number of 12 digits here.
ANY = "__rand_int__"


def redis_rate(setup: Setup, cluster: Cluster, flags: str) -> float:
    port = cluster.nodes[0].resp_port
    output = run(setup.peer_bin / "valkey-benchmark", "-p", port, "--csv", *flags.split(), timeout=PATIENCE)
    return float(output.splitlines()[-1].split(",")[1].strip('"'))


def alternate(setup: Setup, *measures: Callable[[], float]) -> list[float]:
    """The median of each, from runs that take turns."""
    rounds = [[measure() for measure in measures] for _ in range(setup.runs)]
    return [statistics.median(column) for column in zip(*rounds)]


def elements(setup: Setup) -> Table:
    """One element of a large collection, and of a small one."""
    fills = {"hash": "HSET {} v", "set": "SADD {}", "zset": "ZADD 1 {}", "list": "RPUSH {}"}
    cases = setup.pick(
        {
            "hset": f"HSET hash{{size}} {ANY} v",
            "hget": f"HGET hash{{size}} {ANY}",
            "sadd": f"SADD set{{size}} {ANY}",
            "sismember": f"SISMEMBER set{{size}} {ANY}",
            "zadd": f"ZINCRBY zset{{size}} 1 {ANY}",
            "zscore": f"ZSCORE zset{{size}} {ANY}",
            "lset": f"LSET list{{size}} {{middle}} {ANY}",
            "lindex": "LINDEX list{size} {middle}",
        }
    )
    sizes = 10, setup.keys
    table = Table(
        ["Engine", "Command", *(f"Of {size:,}" for size in sizes), "Ratio"],
        f"The time of one request, with one in flight. The median of {setup.runs} runs of 500.",
    )
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            with socket.create_connection(("127.0.0.1", cluster.nodes[0].resp_port), 60) as link:
                replies = link.makefile("rb")
                for (kind, fill), size in ((pair, size) for pair in fills.items() for size in sizes):
                    verb, _, each = fill.partition(" ")
                    for first in range(0, size, 1000):
                        words = " ".join(
                            each.format(f"{at:012}") for at in range(first, min(size, first + 1000))
                        )
                        link.sendall(f"{verb} {kind}{size} {words}\r\n".encode())
                        if not (reply := replies.readline()).startswith(b":"):
                            raise BenchError(f"{verb}: {reply!r}")
            for command in cases.values():
                runs = (
                    f"-c 1 -n 500 -r {size} {command.format(size=size, middle=size // 2)}" for size in sizes
                )
                small, large = alternate(
                    setup, *(partial(redis_rate, setup, cluster, flags) for flags in runs)
                )
                times = (f"{1e6 / rate:,.0f} µs" for rate in (small, large))
                table.add(engine, f"`{command.split()[0]}`", *times, f"{small / large:.2f}")
    return table


def request(link: HTTPConnection, path: str, body: bytes | None = None) -> bytes:
    link.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    reply = link.getresponse()
    content = reply.read()
    if reply.status != 200 or b'"code"' in content:
        raise BenchError(f"{path}: {content[:300]!r}")
    return content


def batch_rate(setup: Setup, cluster: Cluster, op: dict[str, str]) -> float:
    """Keys per second in batches of 100, with 4 in flight."""
    keys = (random.sample(range(setup.keys), 100) for _ in range(1000))
    bodies = [json.dumps({"ops": [{**op, "key": f"bench/{key}"} for key in some]}).encode() for some in keys]
    start = time.monotonic()

    def work(_: int) -> int:
        with closing(HTTPConnection("127.0.0.1", cluster.nodes[0].port, timeout=60)) as link:
            done = 0
            while time.monotonic() < start + setup.seconds:
                request(link, "/v1/batch/default", random.choice(bodies))
                done += 100
            return done

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(work, range(4))) / (time.monotonic() - start)


def requests(setup: Setup) -> Table:
    """Batches, conditional writes and the Redis protocol, each beside plain requests."""
    table = Table(
        ["Engine", "Requests", "Keys/s", "Beside", "Keys/s", "Ratio"],
        f"{setup.keys:,} keys. The median of {setup.runs} runs of about {setup.seconds} s.",
    )
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            cluster.bench(f"--workload load --keys {setup.keys}")

            def http(flags: str, cluster: Cluster = cluster) -> float:
                fresh = flags.replace("FRESH", os.urandom(4).hex())
                return cluster.bench(f"--duration {setup.seconds} --workload {fresh}")["all"]["per_second"]

            def redis(flags: str, per_second: int, cluster: Cluster = cluster) -> Callable[[], float]:
                common = f"-d 200 -r {setup.keys} -n {per_second * setup.seconds}"
                return partial(redis_rate, setup, cluster, f"{common} {flags}")

            # So that every GET finds its key, bar e^-5 of them.
            redis_rate(setup, cluster, f"-d 200 -r {setup.keys} -n {5 * setup.keys} -c 16 -P 16 -t set")
            measures: dict[str, Callable[[], float]] = {
                "Puts": partial(http, f"write --keys {setup.keys}"),
                "Gets": partial(http, f"c --keys {setup.keys}"),
                "Puts, 4 in flight": partial(http, f"write --keys {setup.keys} --concurrency 4"),
                "Gets, 4 in flight": partial(http, f"c --keys {setup.keys} --concurrency 4"),
                "Batched puts": partial(batch_rate, setup, cluster, {"op": "put", "value": "x" * 200}),
                "Batched gets": partial(batch_rate, setup, cluster, {"op": "get"}),
                "Conditional puts": partial(http, "create --prefix FRESH/"),
                "`add` on one key": partial(http, "add --keys 1 --prefix FRESH/"),
                "`SET`": redis("-c 64 -t set", 10_000),
                "`GET`": redis("-c 64 -t get", 30_000),
                "`SET`, 4 connections": redis("-c 4 -t set", 3000),
                "`GET`, 4 connections": redis("-c 4 -t get", 15_000),
                "`SET`, 4 × 16 deep": redis("-c 4 -P 16 -t set", 10_000),
                "`GET`, 4 × 16 deep": redis("-c 4 -P 16 -t get", 40_000),
            }
            rates = dict(zip(measures, alternate(setup, *measures.values())))
        for name, base in (
            ("Batched puts", "Puts, 4 in flight"),
            ("Batched gets", "Gets, 4 in flight"),
            ("Batched puts", "Puts"),
            ("Batched gets", "Gets"),
            ("Conditional puts", "Puts"),
            ("`add` on one key", "Puts"),
            ("`SET`", "Puts"),
            ("`GET`", "Gets"),
            ("`SET`, 4 × 16 deep", "`SET`, 4 connections"),
            ("`GET`, 4 × 16 deep", "`GET`, 4 connections"),
        ):
            ratio = rates[name] / rates[base]
            table.add(engine, name, f"{rates[name]:,.0f}", base, f"{rates[base]:,.0f}", f"{ratio:.2f}")
    return table


def page_time(cluster: Cluster, keys: int, stems: list[str]) -> str:
    times = []
    with closing(HTTPConnection("127.0.0.1", cluster.nodes[0].port, timeout=60)) as link:
        for _ in range(100):
            place = f"{random.choice(stems)}{random.randrange(keys // 10, keys * 9 // 10)}"
            start = time.monotonic()
            page = request(link, f"/v1/kv/default?limit=100&start=bench/{place}")
            times.append(time.monotonic() - start)
            if len(json.loads(page)["items"]) != 100:
                raise BenchError("a page is short")
    return f"{1000 * statistics.median(times):.1f} ms"


def beside_listings(cluster: Cluster, keys: int) -> list[str]:
    """The p99 of gets, and the most memory of a node, while 25 listings are abandoned and 25 read slowly."""
    load = cluster.begin(f"--workload c --keys {keys} --rate 200 --duration 5")
    load.await_start()
    with ExitStack() as stack:
        address = "127.0.0.1", cluster.nodes[0].port
        links = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(50)]
        for link in links:
            link.sendall(b"GET /v1/kv/default?values=true&limit=10000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        for link in links[::2]:
            link.close()
        for link in links[1::2]:
            link.recv(100)
        gets = load.report()["all"]
    if gets["failed"]:
        raise BenchError("gets failed beside the listings")
    return [f"{gets['p99_ms']:.0f} ms", mebibytes(max(peak_memory(node.process) for node in cluster.nodes))]


def scans(setup: Setup) -> Table:
    """A page of a scan as the keys grow tenfold, and what the index costs new keys."""
    sizes = setup.keys, 10 * setup.keys
    table = Table(
        [
            "Engine",
            "New keys/s",
            "With the index",
            *(f"Page of 100, at {size:,}" for size in sizes),
            "Get p99",
            "Memory",
        ],
        "A page's time is the median of 100.",
    )
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            rates = [cluster.bench(f"--workload load --keys {sizes[0]}")["all"]["per_second"]]
            # The first scan has the index built.
            page_time(cluster, sizes[0], [""])
            time.sleep(10)
            pages = [page_time(cluster, sizes[0], [""])]
            for prefix in range(1, 10):
                report = cluster.bench(f"--workload load --keys {sizes[0]} --prefix bench/{prefix}x")
                rates.append(report["all"]["per_second"])
            pages.append(page_time(cluster, sizes[0], [f"{prefix}x" for prefix in range(1, 10)]))
            pages += beside_listings(cluster, sizes[0])
        table.add(engine, *(f"{rate:,.0f}" for rate in rates[:2]), *pages)
    return table


def command(cluster: Cluster, *words: object) -> str:
    """Runs the CLI, and tells its peak memory."""
    url = f"http://127.0.0.1:{cluster.nodes[0].port}"
    process = cluster.box.start("cli", cluster.binary, *words, "--url", url)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise BenchError(f"ringkv {words[0]}: {cluster.box.messages('cli')}")
    return mebibytes(usage.ru_maxrss * 1024)


def content(cluster: Cluster) -> bytes:
    command(cluster, "export", "--prefix", "bench/")
    with open(cluster.box.path / "cli.out", "rb") as lines:
        return file_digest(lines, "sha256").digest()


def bulk(setup: Setup) -> Table:
    """A backup under load, and its restore into four nodes."""
    keys = 10 * setup.keys
    table = Table(
        ["Engine", "Keys", "Backup", "Restore"], "The backup runs beside 1,000 requests/s of workload A."
    )
    for engine in setup.engines:
        with started(setup, engine) as cluster:
            file = cluster.box.path / "all.backup"
            cluster.bench(f"--workload load --keys {keys}")
            cluster.bench("--workload load --prefix busy/")
            load = cluster.begin(f"--prefix busy/ --rate 1000 --duration {PATIENCE}")
            load.await_start()
            backup = command(cluster, "backup", file)
            if load.stop()["all"]["failed"]:
                raise BenchError("requests failed during the backup")
            original = content(cluster)
            for node in cluster.nodes:
                cluster.stop(node)
            with started(setup, engine, 4) as other:
                restore = command(other, "restore", file)
                if content(other) != original:
                    raise BenchError("the restored cluster differs")
        table.add(engine, f"{keys:,}", backup, restore)
    return table


def threads(setup: Setup) -> Table:
    """One node with one thread for requests, and with two."""
    table = Table(
        ["Engine", "Command", "One thread", "Two", "Ratio"],
        f"Requests per second on {setup.keys:,} keys, from 32 connections that send 16 at a time. "
        f"The median of {setup.runs} runs.",
    )
    for engine in setup.engines:
        with ExitStack() as stack:
            nodes = [stack.enter_context(started(setup, engine, 1, flags=["--threads", n])) for n in "12"]
            for command, requests in (f"SET {ANY} v", 2 * setup.keys), (f"GET {ANY}", 4 * setup.keys):
                flags = f"-c 32 -P 16 -n {requests} -r {setup.keys} {command}"
                one, two = alternate(setup, *(partial(redis_rate, setup, node, flags) for node in nodes))
                table.add(engine, f"`{command.split()[0]}`", f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}")
    return table
