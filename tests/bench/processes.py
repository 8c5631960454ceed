"""Starting, watching and stopping programs on Linux."""

import os
import random
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Process = subprocess.Popen[bytes]

# A setting in the caller's environment would change what is measured, or send requests elsewhere.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchError(Exception):
    """A benchmark cannot give a true figure."""


class Sandbox:
    """A temporary directory, and processes that end when it is removed."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="bench-", dir=parent))
        self.processes: list[Process] = []
        self.ports: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.path)
        # The next run must not pay for this one's dirty pages.
        os.sync()

    def start(self, name: str, *command: object, env: Mapping[str, str] = {}) -> Process:
        """Its output goes to NAME.out and NAME.err."""
        with open(self.path / f"{name}.out", "wb") as out, open(self.path / f"{name}.err", "wb") as err:
            words, environment = [str(word) for word in command], {**ENVIRONMENT, **env}
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=environment
            )
        self.processes.append(process)
        return process

    def messages(self, name: str) -> str:
        return (self.path / f"{name}.err").read_text(errors="replace")[-2000:]

    def port(self) -> int:
        """Free for TCP and UDP, and below those that the kernel gives to clients."""
        for port in random.sample(sorted(set(range(20_000, 30_000)) - self.ports), 100):
            with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
                try:
                    tcp.bind(("127.0.0.1", port))
                    udp.bind(("127.0.0.1", port))
                except OSError:
                    continue
            self.ports.add(port)
            return port
        raise BenchError("no port is free")

    def until(self, what: str, check: Callable[[], T | None], seconds: float = 60) -> T:
        """The first true result of `check`, which may fail meanwhile."""
        deadline, cause = time.monotonic() + seconds, "no error"
        while time.monotonic() < deadline:
            try:
                if result := check():
                    return result
            except (OSError, HTTPException, BenchError) as error:
                cause = str(error)
            time.sleep(0.05)
        logs = "".join(f"\n{log.stem}: {self.messages(log.stem)}" for log in sorted(self.path.glob("*.err")))
        raise BenchError(f"waited {seconds} s for {what}: {cause}{logs}")


def run(*command: object, timeout: float = 30) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words, capture_output=True, text=True, env=ENVIRONMENT, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{words[0]} did not end in {timeout} s") from None
    if done.returncode:
        raise BenchError(f"{words[0]} exited with {done.returncode}: {done.stderr}{done.stdout}")
    return done.stdout


def fetch(port: int, path: str) -> bytes:
    with OPENER.open(f"http://127.0.0.1:{port}{path}", timeout=5) as reply:
        return bytes(reply.read())


def cpu_seconds(process: Process) -> float:
    # The id that clock_getcpuclockid(3) gives, which Python lacks. /proc counts only in steps of 10 ms.
    return time.clock_gettime(~process.pid << 3 | 2)


def disk_bytes(directory: Path) -> int:
    # Not du, which fails when the engine removes a file under it.
    blocks = run("find", directory, "-ignore_readdir_race", "-printf", "%b\n")
    return sum(map(int, blocks.split())) * 512


def resident_memory(process: Process) -> int:
    return status_bytes(process, "VmRSS")


def peak_memory(process: Process) -> int:
    """The most bytes that were ever resident."""
    return status_bytes(process, "VmHWM")


def status_bytes(process: Process, field: str) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024
