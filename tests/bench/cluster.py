"""A ringkv cluster with default settings, and `ringkv bench` aimed at it."""

import json
import re
import secrets
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from .processes import BenchError, Process, Sandbox, cpu_seconds, disk_bytes, fetch

# Enough for the largest load on a slow disk.
PATIENCE = 3600


class Summary(TypedDict):
    requests: int
    failed: int
    per_second: float
    p50_ms: float
    p99_ms: float
    p999_ms: float
    max_ms: float


class Step(TypedDict):
    requests: int
    failed: int
    max_ms: float


class Report(TypedDict):
    """The part of `ringkv bench --json` that is used here."""

    started: float
    seconds: float
    all: Summary
    missing: int
    unsent: int
    errors: dict[str, dict[str, int]]
    interval_seconds: float
    timeline: list[Step]
    successes: list[int]


@dataclass
class Node:
    name: str
    port: int
    resp_port: int
    process: Process


def metrics(port: int) -> dict[str, float]:
    """A node's metrics that have no labels, without their prefix."""
    found = re.findall(r"^ringkv_(\w+) (\S+)$", fetch(port, "/metrics").decode(), re.MULTILINE)
    return {name: float(value) for name, value in found}


class Cluster:
    def __init__(
        self,
        box: Sandbox,
        binary: Path,
        engine: str,
        size: int,
        redis: bool = True,
        flags: Sequence[str] = (),
        variables: Mapping[str, str] = {},
        advertise: Callable[[int], int] = lambda port: port,
    ) -> None:
        """`advertise` gives the port at which peers are to reach a node's own."""
        self.flags, self.variables, self.advertise = flags, variables, advertise
        self.box, self.binary, self.engine, self.redis = box, binary, engine, redis
        self.secret = secrets.token_hex(32)
        self.nodes: list[Node] = []
        # The members, also those that `kill_last` has taken out of `nodes`.
        self.size = 0
        for _ in range(size):
            self.add()
        self.settle()

    def add(self) -> None:
        name, port, resp_port = f"n{self.size}", self.box.port(), self.box.port()
        self.nodes.append(Node(name, port, resp_port, self.serve(name, port, resp_port)))
        self.size += 1

    def serve(self, name: str, port: int, resp_port: int) -> Process:
        address = f"127.0.0.1:{port}"
        flags = ["--name", name, "--engine", self.engine, "--http", address, "--quic", address]
        more_flags, variables = self.addressing(name, port)
        command = [self.binary, "serve", "--data-dir", self.box.path / name, *flags, *more_flags, *self.flags]
        variables |= {"RINGKV_SECRET": self.secret, **self.variables}
        if self.redis:
            variables["RINGKV_RESP"] = f"127.0.0.1:{resp_port}"
        return self.box.start(name, *command, env=variables)

    def addressing(self, name: str, port: int) -> tuple[list[str], dict[str, str]]:
        """The flags and variables by which a node and its peers find each other."""
        flags = ["--advertise", f"127.0.0.1:{self.advertise(port)}"]
        if self.nodes:
            flags += ["--join", f"127.0.0.1:{self.nodes[0].port}"]
        return flags, {}

    def stop(self, node: Node) -> None:
        node.process.terminate()
        node.process.wait(60)

    def kill_last(self) -> None:
        """Returns once the others take the node to be down. It stays a member."""
        process = self.nodes.pop().process
        process.kill()
        process.wait()
        self.box.until(
            "a node to be missed", lambda: all(metrics(n.port)["members_down"] for n in self.nodes)
        )

    def restart(self, node: Node) -> None:
        """Returns once the node has compared its data with every replica that is up."""
        self.stop(node)
        node.process = self.serve(node.name, node.port, node.resp_port)
        self.box.until(f"{node.name} to catch up", lambda: "caught up" in self.box.messages(node.name), 600)

    def settle(self, seconds: float = 60) -> None:
        def is_settled(node: Node) -> bool:
            status = json.loads(fetch(node.port, "/v1/cluster"))
            return bool(status["settled"]) and len(status["nodes"]) == self.size

        self.box.until("the ring to settle", lambda: all(map(is_settled, reversed(self.nodes))), seconds)

    def cpu_seconds(self) -> float:
        return sum(cpu_seconds(node.process) for node in self.nodes)

    def disk_bytes(self, node: Node) -> int:
        return disk_bytes(self.box.path / node.name)

    def begin(self, flags: str, entries: int = 1, name: str = "bench") -> "Load":
        """Starts a load on the first `entries` nodes. The keys must have been written."""
        urls = ",".join(f"http://127.0.0.1:{node.port}" for node in self.nodes[:entries])
        common = ["--url", urls, "--ca-file", self.box.path / "n0/ca.pem", "--json", "--no-load"]
        return Load(self.box, name, self.box.start(name, self.binary, "bench", *common, *flags.split()))

    def bench(self, flags: str) -> Report:
        """A whole run, in which no request may fail."""
        load = self.begin(flags)
        report = load.report()
        if load.process.returncode:
            raise BenchError(f"ringkv bench {flags}: {self.box.messages('bench')}")
        return report


@dataclass
class Load:
    box: Sandbox
    name: str
    process: Process

    def await_start(self) -> None:
        self.box.until("the load to start", lambda: "Measuring" in self.box.messages(self.name))

    def stop(self) -> Report:
        self.process.send_signal(signal.SIGINT)
        return self.report()

    def report(self) -> Report:
        try:
            self.process.wait(PATIENCE)
            report: Report = json.loads((self.box.path / f"{self.name}.out").read_text())
        except (subprocess.TimeoutExpired, ValueError):
            raise BenchError(f"ringkv bench gave no report: {self.box.messages(self.name)}") from None
        if report["missing"]:
            raise BenchError(f"{report['missing']} reads did not find a key that had been written")
        return report
