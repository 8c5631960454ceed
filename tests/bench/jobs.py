"""BullMQ's jobs beside Valkey, and while nodes are killed."""

import json
import shutil
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from .cluster import Cluster
from .peers import start_valkey
from .processes import BenchError, Process, Sandbox
from .report import ROOT, Table
from .setup import Setup

JOBS = 10_000
KILLS = 9
PATIENCE = 600


def jobs(setup: Setup) -> Table:
    """BullMQ's jobs beside Valkey, and while nodes are killed in turn."""
    table = Table(
        ["Store", "Faults", "Completed", "Run twice", "Seconds", "Jobs/s"],
        f"One run each of {JOBS:,} jobs that do nothing.",
    )
    with Sandbox(setup.directory) as box:
        table.add("Valkey", "None", *outcome(box, start(box, [start_valkey(setup, box)])))
    for engine in setup.engines:
        for most_kills in 0, KILLS:
            with Sandbox(setup.directory) as box:
                cluster = Cluster(box, setup.ringkv, engine, 3, flags=["--transactions"])
                process = start(box, [node.resp_port for node in cluster.nodes])
                kills = kill_in_turn(cluster, process, most_kills)
                table.add(
                    f"ringkv on {engine}", f"{kills} kills" if kills else "None", *outcome(box, process)
                )
    return table


def start(box: Sandbox, ports: Sequence[int]) -> Process:
    script, modules = Path(__file__).with_name("jobs.cjs"), ROOT / "target/npm/node_modules"
    return box.start(
        "jobs", shutil.which("node") or "node", script, JOBS, *ports, env={"NODE_PATH": str(modules)}
    )


def kill_in_turn(cluster: Cluster, load: Process, most: int) -> int:
    """Each node is started again at once, and has caught up before the next is killed."""
    for kills, node in zip(range(most), cycle(cluster.nodes)):
        time.sleep(1)
        if load.poll() is not None:
            return kills
        node.process.kill()
        cluster.restart(node)
    return most


def outcome(box: Sandbox, process: Process) -> tuple[str, ...]:
    if process.wait(PATIENCE):
        raise BenchError(f"BullMQ: {box.messages('jobs')}")
    report = json.loads((box.path / "jobs.out").read_text().splitlines()[-1])
    if report["completed"] != JOBS or report["never"]:
        raise BenchError(f"not every job was run and completed: {report}")
    seconds = report["seconds"]
    return f"{report['completed']:,}", f"{report['twice']:,}", f"{seconds:.1f}", f"{JOBS / seconds:,.0f}"
