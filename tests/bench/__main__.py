"""Runs benchmarks on clusters of its own, on loopback, and prints their tables."""

import argparse
import signal
import sys
import time
from pathlib import Path

from . import (
    churn,
    disk,
    distance,
    features,
    feed,
    footprint,
    freeing,
    jobs,
    large,
    memcached,
    memory_limit,
    moving,
    overload,
    peers,
    queries,
    regions,
    scenarios,
    stalled,
    transactions,
    waiting,
)
from .processes import BenchError
from .report import ROOT, markdown, publish
from .setup import Setup

DEAD_DATA = {
    "churn": churn.churn,
    "sparse": churn.sparse,
    "delete": freeing.delete,
    "flush": freeing.flush,
    "expiry": freeing.expiry,
    "logins": footprint.logins,
    "cached": footprint.logins_with_small_cache,
    "space": footprint.space,
    "namespaces": footprint.namespaces,
}
BENCHMARKS = {
    "peers": peers.compare,
    "protocols": scenarios.protocols,
    "requests": features.requests,
    "transactions": transactions.transactions,
    "failover": transactions.failover,
    "waiting": waiting.waiting,
    "feed": feed.feed,
    "queries": queries.queries,
    "indexes": queries.indexes,
    "large": large.large,
    "memcached": memcached.memcached,
    "jobs": jobs.jobs,
    "moving": moving.moving,
    "elements": features.elements,
    "scans": features.scans,
    "bulk": features.bulk,
    "latency": scenarios.latency,
    "scale": scenarios.scale,
    "disk": disk.slow_disk,
    "memory": memory_limit.memory_limit,
    "distance": distance.distance,
    "regions": regions.regions,
    "link": regions.long_link,
    "threads": features.threads,
    "faults": scenarios.faults,
    "overload": overload.overload,
    "stalled": stalled.stalled,
    "repair": scenarios.repair,
    "idle": scenarios.idle,
    **DEAD_DATA,
}
GROUPS = {"dead-data": DEAD_DATA, "all": BENCHMARKS}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError("it must be above 0, and at most 1")
    return float(text)


def parse() -> argparse.Namespace:
    listing = "\n".join(f"  {name:10} {run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        prog="python3 -m tests.bench",
        description=f"{__doc__}\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "names",
        nargs="+",
        choices=[*BENCHMARKS, *GROUPS],
        metavar="BENCHMARK",
        help="one of these, dead-data for `churn` and those after it, or all",
    )
    add("--ringkv", type=Path, default=ROOT / "target/release/ringkv", help="default: the release build")
    add("--peer-bin", type=Path, default=ROOT / "target/peers/bin", help="holds the peers")
    add("--dir", type=Path, default=ROOT / "target", help="where the nodes keep data (default: target)")
    add("--engine", choices=["sled", "fjall"], help="default: both")
    add("--only", metavar="CASE,...", help="some cases of one benchmark; an unknown one lists them")
    add("--seconds", type=positive, default=5, help="the unit of all durations (default: 5)")
    add("--runs", type=positive, default=3, help="of which some tables give the median (default: 3)")
    add("--keys", type=positive, default=100_000, help="`scale` takes 3 and 30 times it (default: 100000)")
    add("--scale", type=fraction, default=1, help="shrinks those of dead-data, for a trial (default: 1)")
    add("--publish", action="store_true", help="write the tables and the chart into docs/")
    args = parser.parse_args()
    args.names = list(dict.fromkeys(name for given in args.names for name in GROUPS.get(given, [given])))
    if args.scale != 1 and not set(args.names) <= set(DEAD_DATA):
        parser.error("--scale goes with the benchmarks of dead-data; the others have --keys and --seconds")
    if args.publish and args.scale != 1:
        parser.error("--scale is for trials, so it does not go with --publish")
    if args.only and len(args.names) > 1:
        parser.error("--only goes with one benchmark")
    if args.publish and args.only:
        parser.error("--publish writes every case of a table, so it does not go with --only")
    return args


def main() -> None:
    args = parse()
    setup = Setup(
        ringkv=args.ringkv.resolve(),
        peer_bin=args.peer_bin.resolve(),
        directory=args.dir.resolve(),
        engines=[args.engine] if args.engine else ["sled", "fjall"],
        only=args.only.split(",") if args.only else None,
        seconds=args.seconds,
        runs=args.runs,
        keys=args.keys,
        scale=args.scale,
    )
    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in args.names:
        start = time.monotonic()
        table = BENCHMARKS[name](setup)
        print(f"\n{markdown(table)}\n", flush=True)
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        if args.publish:
            publish(name, table, setup.directory)


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
