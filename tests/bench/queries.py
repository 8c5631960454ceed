"""Queries beside MongoDB, and what indexes cost the writers."""

import json
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from typing import Any

from .cluster import PATIENCE, Cluster
from .processes import BenchError, Sandbox, resident_memory, run
from .report import Table, milliseconds
from .scenarios import started
from .setup import Setup

Json = dict[str, Any]

PAGE = 100
QUERIES = 300
INDEXES = {"kind": "string", "price": "number", "stock": "number", "title": "text"}
GET_RATE = 1000


@dataclass
class Query:
    ours: Json
    mongo: Json
    order_by: str | None = None


def draw_queries(rng: random.Random) -> dict[str, Query]:
    """They suit what `ringkv bench --documents` writes."""
    kind, price, word = f"kind{rng.randrange(20)}", rng.randrange(900), f"word{rng.randrange(1000)}"
    above, mongo_above = {"price": {"gte": price}}, {"price": {"$gte": price}}
    return {
        "One kind": Query({"kind": kind}, {"kind": kind}),
        "From a price, by price": Query(above, mongo_above, "price"),
        "One kind from a price, by price": Query(
            {"kind": kind, **above}, {"kind": kind, **mongo_above}, "price"
        ),
        "One word": Query({"title": {"match": word}}, {"$text": {"$search": word}}),
    }


def draw_document(number: int) -> Json:
    """As `ringkv bench --documents` does."""
    return {
        "_id": f"bench/{number}",
        "kind": f"kind{random.randrange(20)}",
        "price": random.randrange(100_000) / 100,
        "stock": random.randrange(10_000),
        "title": " ".join(f"word{random.randrange(1000)}" for _ in range(3)),
        "notes": random.randbytes(55).hex(),
    }


def median_times(ask: Callable[[Query], object]) -> dict[str, float]:
    times: dict[str, list[float]] = {}
    rng = random.Random(1)
    for _ in range(QUERIES):
        for name, query in draw_queries(rng).items():
            began = time.perf_counter()
            ask(query)
            times.setdefault(name, []).append(time.perf_counter() - began)
    return {name: statistics.median(it) for name, it in times.items()}


def create_indexes(cluster: Cluster, names: str) -> None:
    for name in names.split():
        url = f"http://127.0.0.1:{cluster.nodes[0].port}"
        run(cluster.binary, "index", "create", name, "--type", INDEXES[name], "--url", url, timeout=PATIENCE)


def post(connection: HTTPConnection, body: Json) -> bytes:
    connection.request("POST", "/v1/query/default?timeout=5m", json.dumps(body).encode())
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise BenchError(f"the query {body} got {answer!r}")
    return answer


def ask_ringkv(connection: HTTPConnection, query: Query) -> None:
    page = post(connection, {"where": query.ours, "order_by": query.order_by, "limit": PAGE, "values": True})
    if page.count(b'"key":') != PAGE:
        raise BenchError(f"the query {query.ours} gave a short page")


def aggregate_beside_gets(
    cluster: Cluster, connection: HTTPConnection, keys: int, seconds: int
) -> dict[str, str]:
    def total_by_kind() -> int:
        groups = json.loads(post(connection, {"aggregate": {"sum": "price"}, "group_by": "kind"}))["groups"]
        return sum(int(group["count"]) for group in groups)

    def memory() -> list[int]:
        return [resident_memory(node.process) for node in cluster.nodes]

    gets = f"--workload c --prefix part0/ --keys 1000 --rate {GET_RATE} --duration"
    alone = cluster.bench(f"{gets} {seconds}")["all"]
    load = cluster.begin(f"{gets} {PATIENCE}")
    load.await_start()
    before, growth, began = memory(), 0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        counted = pool.submit(total_by_kind)
        while not counted.done():
            growth = max(growth, *(now - then for now, then in zip(memory(), before, strict=True)))
            time.sleep(0.02)
    took, beside = time.perf_counter() - began, load.stop()["all"]
    if counted.result() != keys or beside["failed"]:
        raise BenchError(
            f"the aggregate counted {counted.result()} of {keys}, and {beside['failed']} gets failed"
        )
    return {
        "Sums of all, by kind": milliseconds(took),
        "A node's memory grows meanwhile by": f"{growth / 2**20:.0f} MiB",
        "p99 of gets, alone": milliseconds(alone["p99_ms"] / 1000),
        "p99 of gets, beside the sums": milliseconds(beside["p99_ms"] / 1000),
    }


def measure_ringkv(setup: Setup, engine: str, sizes: list[int]) -> list[dict[str, str]]:
    columns = []
    with started(setup, engine, redis=False) as cluster:
        create_indexes(cluster, "kind price title")
        for part, (earlier, size) in enumerate(zip([0, *sizes], sizes, strict=False)):
            cluster.bench(
                f"--workload load --documents --protocol quic --prefix part{part}/ --keys {size - earlier}"
            )
            time.sleep(setup.seconds)
            with closing(HTTPConnection("127.0.0.1", cluster.nodes[0].port, PATIENCE)) as connection:
                times = median_times(partial(ask_ringkv, connection))
                column = {name: milliseconds(it) for name, it in times.items()}
                columns.append(column | aggregate_beside_gets(cluster, connection, size, setup.seconds))
    return columns


def measure_mongo(setup: Setup, sizes: list[int]) -> list[dict[str, str]]:
    # The other benchmarks need nothing but the standard library.
    from .mongo import Mongo

    columns = []
    with Sandbox(setup.directory) as box, closing((mongo := Mongo(box, setup.peer_bin)).client):
        mongo.create_indexes()
        for earlier, size in zip([0, *sizes], sizes, strict=False):
            for first in range(earlier, size, 10_000):
                mongo.insert(map(draw_document, range(first, min(size, first + 10_000))))
            time.sleep(setup.seconds)
            times = median_times(lambda query: mongo.find(query.mongo, query.order_by, PAGE))
            began = time.perf_counter()
            if mongo.total_by_kind() != size:
                raise BenchError("MongoDB's aggregate missed documents")
            times["Sums of all, by kind"] = time.perf_counter() - began
            columns.append({name: milliseconds(it) for name, it in times.items()})
    return columns


def queries(setup: Setup) -> Table:
    """Pages of 100 documents and an aggregate, at two sizes, beside MongoDB."""
    sizes = [setup.keys, 10 * setup.keys]
    table = Table(
        ["Store", "Query", *(f"{size:,} documents" for size in sizes)],
        f"A page has {PAGE} documents of 200 bytes, and its time is the median of {QUERIES}, one at a time, until "
        f"Python has its bytes. Both stores have an index each of kind, price and title. Gets come {GET_RATE:,} a second.",
    )
    stores = {f"ringkv on {it}": partial(measure_ringkv, setup, it) for it in setup.engines}
    stores["MongoDB"] = partial(measure_mongo, setup)
    for store, measure in setup.pick(stores).items():
        columns = measure(sizes)
        for name in columns[0]:
            table.add(store, name, *(column[name] for column in columns))
    return table


def indexes(setup: Setup) -> Table:
    """Puts with three indexes and without."""
    table = Table(
        ["Engine", "Indexes", "Puts/s", "Range", "÷ none"],
        f"Each put gives one of {setup.keys:,} documents new values in every index. A title has three words. "
        f"The median and range of {setup.runs} runs of {setup.seconds} s, which take turns.",
    )
    cases = {
        "None": "",
        "A string and two numbers": "kind price stock",
        "A string, a number and text": "kind price title",
    }
    flags = f"--documents --protocol quic --keys {setup.keys} --workload"
    for engine in setup.engines:
        rates: dict[str, list[float]] = {case: [] for case in cases}
        for _ in range(setup.runs):
            for case, names in cases.items():
                with started(setup, engine, redis=False) as cluster:
                    create_indexes(cluster, names)
                    cluster.bench(f"{flags} load")
                    rates[case].append(
                        cluster.bench(f"{flags} write --duration {setup.seconds}")["all"]["per_second"]
                    )
        for case, runs in rates.items():
            rate = statistics.median(runs)
            share = rate / statistics.median(rates["None"])
            table.add(engine, case, f"{rate:,.0f}", f"{min(runs):,.0f}–{max(runs):,.0f}", f"{share:.2f}")
    return table
