"""The rate of transactions beside etcd's `Txn` and Valkey's `MULTI`, and the pause at a failover."""

import json
import signal
import socket
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from .cluster import Cluster, Node
from .peers import LOCAL, VALUE, etcd_rate, replay, start_etcd, start_valkey, valkey_rate
from .processes import Sandbox
from .report import Table
from .setup import Setup

FAILOVER_CLIENTS = 8

Measure = Callable[[Setup, Sandbox], float]


def transactions(setup: Setup) -> Table:
    """Transactions of two writes, beside etcd and Valkey."""
    rows: dict[tuple[str, str], Measure] = {("etcd", "2"): etcd}
    for engine in setup.engines:
        for keys in 2, setup.keys:
            rows[f"ringkv on {engine}", f"{keys:,}"] = partial(ringkv, engine, keys)
    rows["Valkey", f"{setup.keys:,}"] = valkey

    # They take turns, so that a slow minute of the machine does not fall on one alone.
    runs: dict[tuple[str, str], list[float]] = {row: [] for row in rows}
    for _ in range(setup.runs):
        for row, measure in rows.items():
            with Sandbox(setup.directory) as box:
                runs[row].append(measure(setup, box))

    table = Table(
        ["Store", "Keys", "Transactions/s", "Range", "÷ etcd"],
        f"The median and range of {setup.runs} runs of {setup.seconds} s.",
    )
    of_etcd = statistics.median(runs["etcd", "2"])
    for row, rates in runs.items():
        median = statistics.median(rates)
        table.add(*row, f"{median:,.0f}", f"{min(rates):,.0f}–{max(rates):,.0f}", f"{median / of_etcd:.2f}")
    return table


def ringkv(engine: str, keys: int, setup: Setup, box: Sandbox) -> float:
    def request(first: int) -> str:
        ops = [{"op": "put", "key": f"k{key}", "value": VALUE} for key in (first, first + 1)]
        body = json.dumps({"ops": ops})
        return f"POST /v1/txn/default HTTP/1.1\tHost: {LOCAL}\tContent-Length: {len(body)}\t\t{body}"

    cluster = Cluster(box, setup.ringkv, engine, 3, flags=["--transactions"])
    return replay(box, cluster.nodes[0].port, map(request, range(0, keys, 2)), setup.seconds)[0]


def etcd(setup: Setup, box: Sandbox) -> float:
    def field(number: int, content: bytes) -> bytes:
        """A field of protobuf with a length. That takes two bytes, which is allowed even where one would do."""
        return bytes([number << 3 | 2, len(content) & 127 | 128, len(content) >> 7]) + content

    puts = [field(1, key) + field(2, VALUE.encode()) for key in (b"k0", b"k1")]
    on_success = b"".join(field(2, field(2, put)) for put in puts)
    return etcd_rate(setup, box, start_etcd(setup, box), "Txn", on_success)


def valkey(setup: Setup, box: Sandbox) -> float:
    commands = f"MULTI ; SET a__rand_int__ {VALUE} ; SET b__rand_int__ {VALUE} ; EXEC ; WAITAOF 1 1 0"
    return valkey_rate(setup, start_valkey(setup, box), commands, setup.keys // 2)


def failover(setup: Setup) -> Table:
    """What increments suffer when their proposer, or their namespace's sequencer, is frozen or killed."""
    table = Table(
        ["Namespace", "Engine", "Fault", "Increments", "Failed", "Lost or doubled", "Slowest"],
        f"{FAILOVER_CLIENTS} connections, for 1 s before the fault and {setup.seconds} s after it.",
    )
    faults = {"Frozen": signal.SIGSTOP, "Killed": signal.SIGKILL}
    kinds = {"Transactional": ["--transactions"], "Ordinary": []}
    for (kind, flags), engine, (fault, number) in product(kinds.items(), setup.engines, faults.items()):
        with Sandbox(setup.directory) as box:
            cluster = Cluster(box, setup.ringkv, engine, 3, flags=flags)
            # One of the three decides the increments whenever it is up.
            runs = [increment_during(setup, cluster, victim, number) for victim in cluster.nodes]
        counts = (sum(run[column] for run in runs) for column in range(3))
        slowest = max(run[3] for run in runs)
        table.add(kind, engine, fault, *(f"{count:,.0f}" for count in counts), f"{slowest * 1000:,.0f} ms")
    return table


def increment_during(setup: Setup, cluster: Cluster, victim: Node, fault: int) -> tuple[int, int, int, float]:
    """How many were sent, failed, and were lost or doubled, and the seconds that the slowest took."""

    def increment(port: int) -> list[tuple[bytes, float]]:
        replies = []
        with socket.create_connection((LOCAL, port), 10) as connection, connection.makefile("rb") as lines:
            while (began := time.monotonic()) < end:
                connection.sendall(b"INCR count\r\n")
                replies.append((lines.readline(), time.monotonic() - began))
        return replies

    ports = [node.resp_port for node in cluster.nodes if node is not victim]
    end = time.monotonic() + 1 + setup.seconds
    with ThreadPoolExecutor(FAILOVER_CLIENTS) as pool:
        clients = pool.map(increment, ports * (FAILOVER_CLIENTS // 2))
        time.sleep(1)
        victim.process.send_signal(fault)
        replies = [reply for client in clients for reply in client]
    victim.process.send_signal(signal.SIGCONT)
    cluster.restart(victim)
    with socket.create_connection((LOCAL, ports[0]), 10) as connection, connection.makefile("rb") as lines:
        connection.sendall(b"GETDEL count\r\n")
        lines.readline()
        stored = int(lines.readline())

    sums = [int(line[1:]) for line, _ in replies if line.startswith(b":")]
    wrong = abs(stored - len(sums)) + len(sums) - len(set(sums))
    return len(replies), len(replies) - len(sums), wrong, max(seconds for _, seconds in replies)
