"""One value of 512 MB: in through one node, and out through another once the first is killed."""

import filecmp
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .cluster import Cluster
from .peers import LOCAL, start_garage
from .processes import BenchError, Process, Sandbox, peak_memory, resident_memory, run
from .report import Table
from .setup import Setup

MEGABYTES = 512
SMALL_REQUESTS = "--workload a --keys 1000 --rate 500 --duration 1h"


class Transfer(NamedTuple):
    megabytes_per_second: float
    client_memory: int


class Figures(NamedTuple):
    upload: float
    download: float
    node_growth: float
    client_memory: float
    p99_ms: float


def large(setup: Setup) -> Table:
    """A value of 512 MB in and out, beside Garage."""
    cases: dict[str, tuple[str, str, Callable[[Sandbox], Figures]]] = {}
    for engine in setup.engines:
        for client in "curl", "ringkv":
            cases[f"{engine}-{client}"] = (
                f"ringkv on {engine}",
                client,
                partial(ringkv, setup, engine, client),
            )
    cases["garage"] = "Garage", "curl", partial(garage, setup)
    cases = setup.pick(cases)

    runs: dict[str, list[Figures]] = {name: [] for name in cases}
    for _ in range(setup.runs):
        for name, (_, _, measure) in cases.items():
            with Sandbox(setup.directory) as box:
                with open(box.path / "value", "wb") as file:
                    for _ in range(MEGABYTES):
                        file.write(os.urandom(1_000_000))
                os.sync()
                runs[name].append(measure(box))
                if not filecmp.cmp(box.path / "value", box.path / "download.out", shallow=False):
                    raise BenchError(f"{name} gave other bytes than it was given")

    table = Table(
        [
            "Store",
            "Client",
            "In, MB/s",
            "Out, MB/s",
            "A node grew by",
            "The client took",
            "p99 of small requests",
        ],
        f"Rates are the median of {setup.runs} runs, and the other figures the worst.",
    )
    for name, (store, client, _) in cases.items():
        median = Figures(*map(statistics.median, zip(*runs[name])))
        worst = Figures(*map(max, zip(*runs[name])))
        memory = (f"{it / 2**20:.0f} MiB" for it in (worst.node_growth, worst.client_memory))
        p99 = f"{worst.p99_ms:.0f} ms" if worst.p99_ms else ""
        table.add(store, client, f"{median.upload:.0f}", f"{median.download:.0f}", *memory, p99)
    return table


def ringkv(setup: Setup, engine: str, client: str, box: Sandbox) -> Figures:
    cluster = Cluster(box, setup.ringkv, engine, 3, redis=False)
    exit_url, _, entry_url = (f"http://{LOCAL}:{node.port}" for node in cluster.nodes)
    run(setup.ringkv, "namespace", "create", "films", "--max-value", "1GiB", "--url", entry_url)
    put: list[object] = ["curl", "-sSf", "-T", box.path / "value", f"{entry_url}/v1/kv/films/film"]
    get: list[object] = ["curl", "-sSf", f"{exit_url}/v1/kv/films/film"]
    if client == "ringkv":
        key = "film", "--namespace", "films", "--url"
        put = [setup.ringkv, "put", "--file", box.path / "value", *key, entry_url]
        get = [setup.ringkv, "get", *key, exit_url]

    cluster.bench("--workload load --keys 1000")
    load = cluster.begin(SMALL_REQUESTS)
    load.await_start()
    figures = in_and_out(box, [node.process for node in cluster.nodes], put, get)
    small = load.stop()["all"]
    if small["failed"]:
        raise BenchError(f"{small['failed']} small requests failed")
    return figures._replace(p99_ms=small["p99_ms"])


def garage(setup: Setup, box: Sandbox) -> Figures:
    nodes = start_garage(setup, box)
    curl = ["curl", "-sSf", "--aws-sigv4", "aws:amz:garage:s3", "--user", f"{nodes.key_id}:{nodes.secret}"]
    curl += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    exit_url, _, entry_url = (f"http://{LOCAL}:{port}/bench/film" for port in nodes.s3_ports)
    return in_and_out(box, box.processes[:3], [*curl, "-T", box.path / "value", entry_url], [*curl, exit_url])


def in_and_out(box: Sandbox, nodes: list[Process], put: Sequence[object], get: Sequence[object]) -> Figures:
    """`put` must go to the last node."""
    before = [resident_memory(node) for node in nodes]
    for node in nodes:
        # Resets the peak.
        Path(f"/proc/{node.pid}/clear_refs").write_text("5")
    upload = transfer(box, "upload", put)
    growths = [peak_memory(nodes[-1]) - before[-1]]
    nodes[-1].kill()
    download = transfer(box, "download", get)
    growths += [peak_memory(node) - size for node, size in zip(nodes[:-1], before)]
    client_memory = max(upload.client_memory, download.client_memory)
    return Figures(upload.megabytes_per_second, download.megabytes_per_second, max(growths), client_memory, 0)


def transfer(box: Sandbox, name: str, command: Sequence[object]) -> Transfer:
    began, memory = time.monotonic(), 0
    client = box.start(name, *command)
    while client.poll() is None and time.monotonic() < began + 600:
        # A process that has just ended has no figures.
        with suppress(IndexError, OSError, subprocess.TimeoutExpired):
            memory = peak_memory(client)
            client.wait(0.01)
    if client.returncode != 0:
        raise BenchError(f"the {name} failed: {box.messages(name)}")
    return Transfer(MEGABYTES / (time.monotonic() - began), memory)
