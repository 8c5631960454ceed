"""Real ringkv processes on loopback."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target"))
BINARY = os.environ.get("RINGKV_BINARY", str(TARGET / "debug" / "ringkv"))
SECRET = "a secret for the interop tests alone"


@dataclass
class Node:
    name: str
    http: str
    quic: str
    resp_port: int
    ca_file: Path
    process: subprocess.Popen[bytes]
    # Only with `--memcached`.
    memcached_port: int | None = None
    killed: bool = False

    def fetch(
        self, path: str, method: str = "GET", body: bytes | None = None, **headers: str
    ) -> bytes:
        """A request over HTTP/1.1."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        request = urllib.request.Request(
            f"http://{self.http}{path}", body, named, method=method
        )
        with direct.open(request, timeout=30) as response:
            return bytes(response.read())

    def kill(self) -> None:
        self.killed = True
        self.process.kill()
        self.process.wait()


def tool(name: str) -> str:
    """A program that `make interop` installed, or else one on the PATH."""
    return (
        shutil.which(name, path=f"{TARGET / 'tools' / 'bin'}:{os.environ['PATH']}")
        or name
    )


@contextmanager
def serve(
    name: str, *flags: str, secret: str = SECRET, http: str = "127.0.0.1:0"
) -> Iterator[Node]:
    with tempfile.TemporaryDirectory() as data:
        command = [BINARY, "serve", "--stop-with-stdin", "--resp", "127.0.0.1:0"]
        command += ["--http", http, "--quic", "127.0.0.1:0", "--name", name]
        command += ["--data-dir", data, "--log-level", "error", *flags]
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"RINGKV_SECRET": secret},
        ) as process:
            try:
                assert process.stdout
                ports = json.loads(process.stdout.readline())
                resp_port = int(ports["resp"].rpartition(":")[2])
                node = Node(
                    name,
                    ports["http"],
                    ports["quic"],
                    resp_port,
                    Path(data) / "ca.pem",
                    process,
                )
                if address := ports.get("memcached"):
                    node.memcached_port = int(address.rpartition(":")[2])
                yield node
                assert node.killed or process.poll() is None, f"{name} has died"
            finally:
                process.kill()


@contextmanager
def cluster(
    size: int, *founding: str, each: Sequence[str] = ()
) -> Iterator[list[Node]]:
    with ExitStack() as running:
        founder = serve("n0", "--partitions", "24", *founding, *each)
        nodes = [running.enter_context(founder)]
        for i in range(1, size):
            joiner = serve(f"n{i}", "--join", nodes[0].quic, *each)
            nodes.append(running.enter_context(joiner))
        deadline = time.monotonic() + 120
        for node in nodes:
            while True:
                status = json.loads(node.fetch("/v1/cluster"))
                if status["settled"] and len(status["nodes"]) == size:
                    break
                assert time.monotonic() < deadline, f"never settled: {status}"
                time.sleep(0.1)
        yield nodes
