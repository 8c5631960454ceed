"""What a read costs after many elements, keys or windows have come and gone."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import count

from .features import request
from .processes import BenchError
from .report import Table, milliseconds
from .resp import Exchange, Link, Reply, load, name, pairs
from .setup import Setup
from .stores import Store, every_store, ringkvs

COLUMNS = ["First, fresh", "First, used", "Median, fresh", "Median, used", "Ratio"]
WINDOW_MS = 5
# A node counts in whole milliseconds, and the agreed time can move by about as much.
CLOCK_SLACK_MS = 3
PAGE = 100
# Sorts after every other name.
KEPT = b"kept"


def samples(setup: Setup) -> int:
    return setup.scaled(200, least=5)


def compare(setup: Setup, fresh: Callable[[], float], used: Callable[[], float]) -> list[str]:
    """The cells of COLUMNS, from samples that take turns."""
    times = [(fresh(), used()) for _ in range(samples(setup))]
    of_fresh, of_used = map(statistics.median, zip(*times))
    return [*map(milliseconds, (*times[0], of_fresh, of_used)), f"{of_used / of_fresh:.2f}"]


def churn(setup: Setup) -> Table:
    """A set, a hash and a counter with a long past, beside fresh ones."""
    passed = setup.scaled(100_000)
    windows = setup.scaled(2000)
    table = Table(
        ["Store", "Request", *COLUMNS],
        f"After {passed:,} elements, or {windows:,} windows. A median is of {samples(setup)} requests.",
    )
    for start in every_store(setup):
        with start() as store, closing(store.connect()) as link:
            for row in collection_rows(setup, store, link, passed):
                table.add(store.label, *row)
            if store.is_ringkv:
                table.add(store.label, "Increment", *counter_row(setup, store, windows))
    return table


def collection_rows(setup: Setup, store: Store, link: Link, passed: int) -> Iterator[list[str]]:
    def reads(kind: bytes, verb: bytes, expected: Reply) -> list[str]:
        fresh, used = (partial(link.call, [verb, age + kind], expected) for age in (b"fresh-", b"used-"))
        return [f"`{verb.decode()}`", *compare(setup, fresh, used)]

    def through_set(names: list[bytes]) -> list[Exchange]:
        return [([verb, b"used-set", *names], len(names)) for verb in (b"SADD", b"SREM")]

    def through_hash(names: list[bytes]) -> list[Exchange]:
        return [
            ([b"HSET", b"used-hash", *pairs(names)], len(names)),
            ([b"HDEL", b"used-hash", *names], len(names)),
        ]

    link.call([b"SADD", b"used-set", KEPT], 1)
    load(store.connect, passed, through_set)
    link.call([b"SADD", b"fresh-set", KEPT], 1)
    yield reads(b"set", b"SMEMBERS", [KEPT])
    yield reads(b"set", b"SCARD", 1)

    link.call([b"HSET", b"used-hash", KEPT, b"v"], 1)
    load(store.connect, passed, through_hash)
    link.call([b"HSET", b"fresh-hash", KEPT, b"v"], 1)
    yield reads(b"hash", b"HGETALL", [KEPT, b"v"])
    yield reads(b"hash", b"HLEN", 1)


def counter_row(setup: Setup, store: Store, windows: int) -> list[str]:
    with closing(HTTPConnection("127.0.0.1", store.http_ports[0], timeout=60)) as link:

        def increment(key: str, ttl_ms: int, values: Iterator[int]) -> float:
            start = time.perf_counter()
            answer = request(link, f"/v1/counters/default/{key}?ttl={ttl_ms}ms", b'{"by": 1}')
            seconds = time.perf_counter() - start
            value, expected = json.loads(answer)["value"], next(values)
            has_expired = value == 0 and 1000 * seconds > ttl_ms - CLOCK_SLACK_MS
            if value != expected and not has_expired:
                raise BenchError(f"an increment answered {value} in place of {expected}")
            return seconds

        for _ in range(windows):
            increment("used", WINDOW_MS, count(1))
            time.sleep((WINDOW_MS + CLOCK_SLACK_MS) / 1000)
        return compare(setup, *(partial(increment, key, 3_600_000, count(1)) for key in ("fresh", "used")))


def sparse(setup: Setup) -> Table:
    """A page of a scan over a million deleted keys, beside one over none."""
    deleted = setup.scaled(1_000_000, least=PAGE)
    among = [name(at * deleted // (PAGE // 2)) + b"x" for at in range(PAGE // 2)]
    live = among + [KEPT + name(at) for at in range(PAGE // 2)]
    table = Table(
        ["Engine", "Nodes", "Tombstones", *COLUMNS],
        f"{deleted:,} deleted keys. A median is of {samples(setup)} pages.",
    )

    def through_namespace(names: list[bytes]) -> list[Exchange]:
        return [([b"MSET", *pairs(names)], b"OK"), ([b"DEL", *names], len(names))]

    for start in ringkvs(setup):
        with start() as store:
            with closing(store.connect()) as link:
                link.call([b"MSET", *pairs(live)], b"OK")
                link.call([b"SELECT", b"1"], b"OK")
                link.call([b"MSET", *pairs(live)], b"OK")
            with closing(HTTPConnection("127.0.0.1", store.http_ports[0], timeout=60)) as http:
                fresh, used = (partial(page, http, namespace, live) for namespace in ("db1", "default"))
                # The first scan has the index built.
                fresh()
                used()
                # The node would close an idle connection during the load.
                http.close()
                load(store.connect, deleted, through_namespace)
                table.add(store.name, store.state, store.tombstones(), *compare(setup, fresh, used))
    return table


def page(link: HTTPConnection, namespace: str, expected: list[bytes]) -> float:
    """The seconds until all the keys have come. A page may be short, and then its cursor is followed."""
    if link.sock is None:
        link.connect()
    keys: list[bytes] = []
    cursor = ""
    start = time.perf_counter()
    while len(keys) < PAGE and time.perf_counter() < start + 600:
        answer = json.loads(request(link, f"/v1/kv/{namespace}?limit={PAGE - len(keys)}{cursor}"))
        keys += [item["key"].encode() for item in answer["items"]]
        if not answer["cursor"]:
            break
        cursor = f"&cursor={answer['cursor']}"
    seconds = time.perf_counter() - start
    if keys != expected:
        raise BenchError(f"a scan of {namespace} gave {len(keys)} keys, and not the live ones: {keys!r:.200}")
    return seconds
