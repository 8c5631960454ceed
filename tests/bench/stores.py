"""Three nodes of ringkv or of Valkey, seen alike by the benchmarks of dead data."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .cluster import metrics
from .peers import start_valkey
from .processes import BenchError, Process, Sandbox, cpu_seconds, disk_bytes, resident_memory
from .resp import Link
from .scenarios import started
from .setup import Setup

ALL_UP = "all up"
ONE_DOWN = "one down"


@dataclass
class Store:
    """The lists have only the nodes that are up."""

    name: str
    state: str
    resp_port: int
    # Valkey has none.
    http_ports: list[int]
    processes: list[Process]
    directories: list[Path]

    @property
    def is_ringkv(self) -> bool:
        return bool(self.http_ports)

    @property
    def label(self) -> str:
        return f"{self.name}, {self.state}"

    def connect(self) -> Link:
        return Link(self.resp_port)

    def check_alive(self) -> None:
        """A node that had died would use nothing, and the others would answer for it."""
        if any(process.poll() is not None for process in self.processes):
            raise BenchError(f"a node of {self.label} has exited")

    def cpu_seconds(self) -> float:
        self.check_alive()
        return sum(map(cpu_seconds, self.processes))

    def memory(self) -> int:
        self.check_alive()
        return max(map(resident_memory, self.processes))

    def disk(self) -> list[int]:
        return [disk_bytes(directory) for directory in self.directories]

    def tombstones(self) -> str:
        counts = [metrics(port)["tombstones"] for port in self.http_ports]
        return f"{max(counts):,.0f}" if counts else ""

    def freeable_records(self) -> int:
        """The most records on a node, leaving out tombstones while they have to wait for a member."""
        counts = [
            node["records"] - (node["tombstones"] if self.state == ONE_DOWN else 0)
            for node in map(metrics, self.http_ports)
        ]
        return int(max(counts, default=0))


Starter = Callable[[], AbstractContextManager[Store]]


def states(setup: Setup) -> list[str]:
    return list(setup.pick({"up": ALL_UP, "down": ONE_DOWN}).values())


@contextmanager
def ringkv(setup: Setup, engine: str, state: str, cache: str | None = None) -> Iterator[Store]:
    with started(setup, engine, flags=["--cache-size", cache] if cache else []) as cluster:
        if state == ONE_DOWN:
            cluster.kill_last()
        nodes = cluster.nodes
        for node in nodes:
            cluster.box.until(f"{node.name} to be ready", partial(is_ready, node.port))
        store = Store(
            name=f"{engine} with a cache of {cache}" if cache else engine,
            state=state,
            resp_port=nodes[0].resp_port,
            http_ports=[node.port for node in nodes],
            processes=[node.process for node in nodes],
            directories=[cluster.box.path / node.name for node in nodes],
        )
        yield store
        store.check_alive()


def is_ready(port: int) -> bool:
    values = metrics(port)
    return bool(values["ready"]) and "records" in values


def valkey(setup: Setup) -> Starter:
    """Fails before anything is measured if Valkey is missing."""
    for program in "valkey-server", "valkey-cli":
        if not (setup.peer_bin / program).exists():
            raise BenchError(f"cannot find {setup.peer_bin / program}: see docs/performance.md")

    @contextmanager
    def start() -> Iterator[Store]:
        with Sandbox(setup.directory) as box:
            port = start_valkey(setup, box)
            store = Store("Valkey", ALL_UP, port, [], box.processes, sorted(box.path.glob("n?")))
            yield store
            store.check_alive()

    return start


def ringkvs(setup: Setup) -> list[Starter]:
    return [partial(ringkv, setup, engine, state) for engine in setup.engines for state in states(setup)]


def every_store(setup: Setup) -> list[Starter]:
    return [*ringkvs(setup), valkey(setup)]
