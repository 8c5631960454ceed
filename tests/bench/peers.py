"""ringkv beside other stores. Each keeps three copies, and answers a write once two are on disk."""

import hashlib
import hmac
import re
import secrets
import shutil
import statistics
import struct
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from .cluster import Cluster
from .processes import BenchError, Sandbox, fetch, run
from .report import Table, bar_chart
from .setup import Setup

VALUE = secrets.token_hex(100)
IN_FLIGHT = 64
LOCAL = "127.0.0.1"

# Makes the text of a request from its method, the number of its key, and its body. A tab stands for CRLF.
Request = Callable[[str, int, str], str]


class Rates(NamedTuple):
    put: float
    get: float


@dataclass
class System:
    label: str
    measure: Callable[[Setup, Sandbox], Rates]
    # The first of these tells its version.
    programs: list[Path]


def compare(setup: Setup) -> Table:
    """Durable puts and quorum gets, beside etcd, Garage and Valkey."""
    wrk, h2load, peer = Path("wrk"), Path("h2load"), setup.peer_bin.joinpath
    ours = {e: System(f"ringkv on {e}", partial(ringkv, e), [setup.ringkv, wrk]) for e in setup.engines}
    systems = setup.pick(
        {
            **ours,
            "etcd": System("etcd", etcd, [peer("etcd"), h2load]),
            "garage": System("Garage", garage, [peer("garage"), wrk]),
            "valkey": System("Valkey", valkey, [peer(f"valkey-{p}") for p in ("server", "cli", "benchmark")]),
        }
    )
    if missing := {str(p) for system in systems.values() for p in system.programs if not shutil.which(p)}:
        raise BenchError(f"cannot find {', '.join(sorted(missing))}: see docs/performance.md")

    # Systems take turns, so that a slow minute of the machine does not fall on one alone.
    runs: dict[str, list[Rates]] = {name: [] for name in systems}
    for _ in range(setup.runs):
        for name, system in systems.items():
            with Sandbox(setup.directory) as box:
                runs[name].append(system.measure(setup, box))
            print(f"{name}: {runs[name][-1]}", file=sys.stderr)

    table = Table(
        ["Store", "Version", "Puts/s", "Range", "÷ etcd", "Gets/s", "Range", "÷ etcd"],
        f"The median and range of {setup.runs} runs of {setup.seconds} s.",
    )
    medians = {name: Rates(*map(statistics.median, zip(*rates))) for name, rates in runs.items()}
    for name, system in systems.items():
        cells = []
        for i, rates in enumerate(zip(*runs[name])):
            ratio = f"{medians[name][i] / medians['etcd'][i]:.2f}" if "etcd" in medians else ""
            cells += [f"{medians[name][i]:,.0f}", f"{min(rates):,.0f}–{max(rates):,.0f}", ratio]
        table.add(system.label, version(system.programs[0]), *cells)
    table.chart = bar_chart(
        {
            "Durable puts per second": {systems[name].label: rates.put for name, rates in medians.items()},
            "Gets per second (Valkey's have no quorum)": {
                systems[n].label: r.get for n, r in medians.items()
            },
        }
    )
    return table


def ringkv(engine: str, setup: Setup, box: Sandbox) -> Rates:
    def request(method: str, key: int, body: str) -> str:
        return (
            f"{method} /v1/kv/default/k{key} HTTP/1.1\tHost: {LOCAL}\tContent-Length: {len(body)}\t\t{body}"
        )

    cluster = Cluster(box, setup.ringkv, engine, 3)
    return put_then_get(box, cluster.nodes[0].port, request, 1_000_000, setup.seconds)


class Garage(NamedTuple):
    """Three nodes, with the bucket `bench`. The sandbox's first three processes are theirs."""

    k2v_ports: list[int]
    s3_ports: list[int]
    key_id: str
    secret: str


def start_garage(setup: Setup, box: Sandbox) -> Garage:
    binary, secret = setup.peer_bin / "garage", secrets.token_hex(32)
    k2v_ports, s3_ports = ([box.port() for _ in range(3)] for _ in range(2))
    for i in range(3):
        rpc = box.port()
        (box.path / f"{i}.toml").write_text(f"""
            replication_factor = 3
            metadata_dir = "{box.path}/meta{i}"
            data_dir = "{box.path}/data{i}"
            metadata_fsync = true
            data_fsync = true
            db_engine = "lmdb"
            rpc_secret = "{secret}"
            rpc_bind_addr = "{LOCAL}:{rpc}"
            rpc_public_addr = "{LOCAL}:{rpc}"
            [s3_api]
            s3_region = "garage"
            api_bind_addr = "{LOCAL}:{s3_ports[i]}"
            [k2v_api]
            api_bind_addr = "{LOCAL}:{k2v_ports[i]}"
        """)
        box.start(f"n{i}", binary, "-c", box.path / f"{i}.toml", "server", env={"RUST_LOG": "warn"})

    def admin(command: str, node: int = 0) -> str:
        words = binary, "-c", box.path / f"{node}.toml", *command.split()
        return box.until(f"garage {command}", lambda: run(*words) or "done")

    for i in range(3):
        node_id = admin("node id -q", i).strip()
        if i:
            admin(f"node connect {node_id}")
        admin(f"layout assign -z z{i} -c 1G {node_id[:16]}")
    admin("layout apply --version 1")
    admin("bucket create bench")
    key = admin("key create bench")
    admin("bucket allow --read --write bench --key bench")
    # The layout and the key reach the other nodes in the background.
    time.sleep(2)
    return Garage(k2v_ports, s3_ports, find(r"Key ID:\s+(\S+)", key), find(r"Secret key:\s+(\S+)", key))


def garage(setup: Setup, box: Sandbox) -> Rates:
    nodes = start_garage(setup, box)
    request = k2v_signer(nodes.key_id, nodes.secret)
    return put_then_get(box, nodes.k2v_ports[0], request, 100_000, setup.seconds)


def k2v_signer(key_id: str, secret: str) -> Request:
    """Requests to Garage's key-value API, with AWS signatures of version 4."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope, signing_key = f"{stamp[:8]}/garage/k2v/aws4_request", f"AWS4{secret}".encode()
    for part in scope.split("/"):
        signing_key = hmac.digest(signing_key, part.encode(), "sha256")
    names = "host;x-amz-content-sha256;x-amz-date"
    headers = ["host:a", "x-amz-content-sha256:UNSIGNED-PAYLOAD", f"x-amz-date:{stamp}"]

    def request(method: str, key: int, body: str) -> str:
        canonical = "\n".join(
            [method, f"/bench/k{key}", "sort_key=a", *headers, "", names, "UNSIGNED-PAYLOAD"]
        )
        text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        signature = hmac.digest(signing_key, text.encode(), "sha256").hex()
        proof = f"Credential={key_id}/{scope},SignedHeaders={names},Signature={signature}"
        lines = [f"{method} /bench/k{key}?sort_key=a HTTP/1.1", *headers, "Accept: application/octet-stream"]
        lines += [f"Authorization: AWS4-HMAC-SHA256 {proof}", f"Content-Length: {len(body)}", "", body]
        return "\t".join(lines)

    return request


def start_etcd(setup: Setup, box: Sandbox) -> int:
    """Three members. Returns the leader's port."""
    ports = [box.port() for _ in range(3)]
    peers = [f"http://{LOCAL}:{box.port()}" for _ in range(3)]
    members = ",".join(f"n{i}={peer}" for i, peer in enumerate(peers))
    for i, (peer, port) in enumerate(zip(peers, ports)):
        flags = f"--name n{i} --initial-cluster {members}"
        flags += f" --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}"
        flags += f" --listen-client-urls http://{LOCAL}:{port} --advertise-client-urls http://{LOCAL}:{port}"
        box.start(f"n{i}", setup.peer_bin / "etcd", "--data-dir", box.path / f"n{i}", *flags.split())
    return box.until(
        "a leader",
        lambda: next((p for p in ports if b"\netcd_server_is_leader 1" in fetch(p, "/metrics")), None),
    )


def etcd_rate(setup: Setup, box: Sandbox, leader: int, method: str, protobuf: bytes) -> float:
    (box.path / "body").write_bytes(struct.pack(">BI", 0, len(protobuf)) + protobuf)
    flags = f"-c 4 -m {IN_FLIGHT // 4} -D {setup.seconds} -H content-type:application/grpc -H te:trailers"
    url = f"http://{LOCAL}:{leader}/etcdserverpb.KV/{method}"
    out = run("h2load", *flags.split(), "-d", box.path / "body", url, timeout=setup.seconds + 60)
    # gRPC fails with status 200 and no message.
    if "(0) data" in out or " 0 failed, 0 errored" not in out:
        raise BenchError(f"requests failed:\n{out}")
    return float(find(r"finished in .*?, ([\d.]+) req/s", out))


def etcd(setup: Setup, box: Sandbox) -> Rates:
    rate = partial(etcd_rate, setup, box, start_etcd(setup, box))
    key, value = b"\x0a\x02k1", b"\x12\xc8\x01" + VALUE.encode()
    return Rates(rate("Put", key + value), rate("Range", key))


def start_valkey(setup: Setup, box: Sandbox) -> int:
    """A primary with two replicas. Returns the primary's port."""
    ports = [box.port() for _ in range(3)]
    for i, port in enumerate(ports):
        (box.path / f"n{i}").mkdir()
        flags = (
            f"--bind {LOCAL} --port {port} --appendonly yes --appendfsync always --repl-diskless-sync-delay 0"
        )
        flags += f" --replicaof {LOCAL} {ports[0]}" if i else ""
        server = setup.peer_bin / "valkey-server"
        box.start(f"n{i}", server, "--dir", box.path / f"n{i}", "--save", "", *flags.split())
    info = setup.peer_bin / "valkey-cli", "-h", LOCAL, "-p", ports[0], "info", "replication"
    box.until("two replicas", lambda: run(*info).count("state=online") == 2)
    # A replica rewrites its log after its first copy.
    time.sleep(1)
    return ports[0]


def valkey_rate(setup: Setup, port: int, commands: str, keys: int = 50_000) -> float:
    """How often a second the commands, separated by `;`, are answered together."""
    count = commands.count(";") + 1
    flags = f"-h {LOCAL} -p {port} -c {IN_FLIGHT} -P {count} -n {20_000 * count * setup.seconds} -r {keys}"
    words = f"{flags} --csv -- {commands}".split()
    out = run(setup.peer_bin / "valkey-benchmark", *words, timeout=60 * setup.seconds)
    return float(out.splitlines()[-1].split('","')[1]) / count


def valkey(setup: Setup, box: Sandbox) -> Rates:
    rate = partial(valkey_rate, setup, start_valkey(setup, box))
    return Rates(rate(f"SET k__rand_int__ {VALUE} ; WAITAOF 1 1 0"), rate("GET k__rand_int__"))


def put_then_get(box: Sandbox, port: int, request: Request, keys: int, seconds: int) -> Rates:
    put, written = replay(box, port, (request("PUT", key, VALUE) for key in range(keys)), seconds)
    # wrk takes the first request to check it, and leaves the last ones unanswered.
    present = range(1, max(2, min(keys, written) // 2))
    return Rates(put, replay(box, port, (request("GET", key, "") for key in present), seconds)[0])


def replay(box: Sandbox, port: int, requests: Iterable[str], seconds: int) -> tuple[float, int]:
    """The rate at which the requests are answered, and how many were."""
    (box.path / "requests").write_text("\n".join(requests))
    flags = f"-t 1 -c {IN_FLIGHT} -d {seconds}s --timeout 10s".split()
    script, url = Path(__file__).with_name("replay.lua"), f"http://{LOCAL}:{port}"
    out = run("wrk", *flags, "-s", script, url, "--", box.path / "requests", timeout=seconds + 120)
    if "Non-2xx" in out or "Socket errors" in out:
        raise BenchError(f"requests failed:\n{out}")
    return float(find(r"Requests/sec:\s+([\d.]+)", out)), int(find(r"(\d+) requests in", out))


def version(program: Path) -> str:
    return find(r"(\d+\.\d+\.\d+|git:\w+)", run(program, "--version"))


def find(pattern: str, text: str) -> str:
    if match := re.search(pattern, text):
        return match[1]
    raise BenchError(f"expected {pattern!r} in:\n{text}")
