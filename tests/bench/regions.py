"""Two regions of three nodes, with a long link between them, beside one region alone."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .cluster import Cluster, Report
from .distance import Address, Relays
from .processes import BenchError, Sandbox, run
from .report import ROOT, Table
from .setup import Setup

ROUND_TRIP = 0.15
BYTES_PER_SECOND = 100e6 / 8
LARGEST_PACKET = 1472
UDP_HEADERS = 28
RATE = 300
# Far nodes resolve a node's name to this address, where its relay listens.
FAR_SIDE = "127.0.0.2"
LOCAL = "-r local_quorum -w local_quorum"


class LongLink(Relays):
    """Carries so many bytes a second each way, and drops what would queue for over a round trip."""

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box, FAR_SIDE)
        self.region_of: dict[int, str] = {}
        self.busy_until: dict[bool, float] = {}
        self.carried = 0
        self.is_cut = False

    def delay(self, packet: bytes, node: Address, is_reply: bool) -> float | None:
        now, size = self.loop.time(), len(packet) + UDP_HEADERS
        is_eastward = (self.region_of[node[1]] == "eu") != is_reply
        sent = max(now, self.busy_until.get(is_eastward, 0)) + size / BYTES_PER_SECOND
        if self.is_cut or len(packet) > LARGEST_PACKET or sent > now + ROUND_TRIP:
            return None
        self.busy_until[is_eastward] = sent
        self.carried += size
        return sent - now + ROUND_TRIP / 2


class Regions(Cluster):
    """The first three nodes are in `eu`, and any others in `us`. Only packets between the two are relayed."""

    def __init__(self, link: LongLink, binary: Path, engine: str, size: int) -> None:
        self.link, self.library = link, link.box.path / "fixed_names.so"
        run("cc", "-shared", "-fPIC", ROOT / "tests/cluster/fixed_names.c", "-o", self.library)
        super().__init__(link.box, binary, engine, size, redis=False)
        if size > 3:
            url = f"http://127.0.0.1:{self.nodes[0].port}"
            spread = ["namespace", "set", "default", "--regions", "eu=3,us=3"]
            run(binary, *spread, "--url", url, "--token", self.secret, timeout=120)

    def addressing(self, name: str, port: int) -> tuple[list[str], dict[str, str]]:
        region = self.link.region_of[port] = "eu" if self.size < 3 else "us"
        asyncio.run_coroutine_threadsafe(self.link.open(port, ("127.0.0.1", port)), self.link.loop).result()
        for viewer in ("eu", "us"):
            (self.box.path / viewer).mkdir(exist_ok=True)
            (self.box.path / viewer / name).symlink_to("127.0.0.1" if viewer == region else FAR_SIDE)
        flags = ["--region", region, "--advertise", f"{name}:{port}"]
        if self.nodes:
            flags += ["--join", f"n0:{self.nodes[0].port}"]
        return flags, {"LD_PRELOAD": str(self.library), "FIXED_NAMES": str(self.box.path / region)}

    def load_eu(self, flags: str) -> Report:
        report = self.begin(flags, entries=3).report()
        if report["all"]["failed"] or report["unsent"]:
            raise BenchError(f"ringkv bench {flags}: {report['errors']}, {report['unsent']} unsent")
        return report


@contextmanager
def started(setup: Setup, engine: str, size: int) -> Iterator[Regions]:
    with Sandbox(setup.directory) as box, LongLink(box) as link:
        yield Regions(link, setup.ringkv, engine, size)


def regions(setup: Setup) -> Table:
    """Local quorums with a second region 150 ms away, and with the link cut, beside one region alone."""
    table = Table(
        ["Engine", "Cluster", "Get p50", "Get p99", "Put p50", "Put p99"],
        f"In milliseconds, at {RATE} requests a second of 200 bytes. No request failed. "
        f"Each is the median of {setup.runs} runs.",
    )
    cases = {"One region": (3, False), "Two regions": (6, False), "Two regions with the link cut": (6, True)}
    for engine in setup.engines:
        for label, (size, is_cut) in setup.pick(cases).items():
            with started(setup, engine, size) as cluster:
                cluster.load_eu(f"{LOCAL} --keys 1000 --workload load")
                cluster.link.is_cut = is_cut
                cells = []
                for workload in ("c", "write"):
                    flags = f"{LOCAL} --keys 1000 --workload {workload} --rate {RATE}"
                    flags += f" --duration {setup.seconds}"
                    runs = [cluster.load_eu(flags)["all"] for _ in range(setup.runs)]
                    cells.append(statistics.median(it["p50_ms"] for it in runs))
                    cells.append(statistics.median(it["p99_ms"] for it in runs))
            table.add(engine, label, *(f"{it:.2f}" for it in cells))
    return table


def long_link(setup: Setup) -> Table:
    """The bytes that cross the link between two regions for each that is written, and how full it gets."""
    table = Table(
        ["Engine", "Writes", "Written, MB/s", "On the link, MB/s", "Link bytes for each written"],
        f"The link carries {BYTES_PER_SECOND / 1e6} MB/s each way, with a round trip of "
        f"{1000 * ROUND_TRIP:.0f} ms. Both directions count, with IP and UDP headers, gossip and repair. "
        "Writes use `local_quorum` at a fixed rate, or `each_quorum` six at a time.",
    )
    cases = {
        "200 B local": (200, f"{LOCAL} --rate 1000"),
        "1 KiB local": (1 << 10, f"{LOCAL} --rate 1000"),
        "16 KiB local": (16 << 10, f"{LOCAL} --rate 200"),
        "1 MiB each": (1 << 20, "-w each_quorum --concurrency 6"),
    }
    for engine in setup.engines:
        with started(setup, engine, 6) as cluster:
            for label, (size, flags) in setup.pick(cases).items():
                before = cluster.link.carried
                flags += f" --workload write --prefix {size}/ --keys 100000 --value-size {size}B"
                report = cluster.load_eu(f"{flags} --duration {4 * setup.seconds}")
                # Local writes are answered before they have crossed.
                time.sleep(4 * ROUND_TRIP)
                written, carried = size * report["all"]["requests"], cluster.link.carried - before
                rates = (f"{it / report['seconds'] / 1e6:.2f}" for it in (written, carried))
                table.add(engine, label, *rates, f"{carried / written:.2f}")
    return table
