"""Moves a Valkey that is being written to, and compares the two afterwards."""

import random
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import closing

from .cluster import PATIENCE, Cluster
from .processes import BenchError, Sandbox
from .report import Table
from .resp import CHUNK, Link, Reply, encode, name
from .setup import Setup

WRITES_PER_SECOND = 500
# How a key is written and read. Of every ten, five are strings. `@` is the key and `$` a number.
STRING = "SET @ $", "GET @"
KINDS = [
    *[STRING] * 4,
    ("SET @ $ PXAT 4102444800000", "GET @"),
    ("HSET @ a $ b$ $", "HGETALL @"),
    ("SADD @ a $", "SMEMBERS @"),
    ("RPUSH @ a $", "LRANGE @ 0 -1"),
    ("ZADD @ 1 a $ b$", "ZRANGE @ 0 -1 WITHSCORES"),
    ("XADD @ * a $", "XRANGE @ - +"),
]


def moving(setup: Setup) -> Table:
    """`import redis://... --follow` of ten times --keys, under writes."""
    count = 10 * setup.keys
    table = Table(
        ["Engine", "Keys", "Snapshot", "Keys/s", "Writes meanwhile", "Switch", "Keys that differ"],
        "One run each.",
    )
    for engine in setup.engines:
        with Sandbox(setup.directory) as box:
            port = start_source(setup, box, count)
            cluster = Cluster(box, setup.ringkv, engine, 3)
            seconds, writes, switch = move(setup, cluster, port, count)
            differing = count_differing(port, cluster.nodes[1].resp_port, count)
        figures = f"{seconds:.0f} s", f"{count / seconds:,.0f}", f"{writes:,}", f"{switch:.2f} s"
        table.add(engine, f"{count:,}", *figures, f"{differing:,}")
    return table


def start_source(setup: Setup, box: Sandbox, count: int) -> int:
    port = box.port()
    flags = "--bind", "127.0.0.1", "--port", port, "--dir", box.path, "--save", ""
    box.start("source", setup.peer_bin / "valkey-server", *flags)
    with closing(box.until("Valkey to start", lambda: Link(port))) as link:
        for first in range(0, count, CHUNK):
            numbers = range(first, min(count, first + CHUNK))
            ask(link, [command(KINDS[number % len(KINDS)][0], number, number) for number in numbers])
    return port


def move(setup: Setup, cluster: Cluster, port: int, count: int) -> tuple[float, int, float]:
    """The seconds for the snapshot, the number of writes, and the seconds from the last to the import's end."""
    box, stop, writes = cluster.box, threading.Event(), 0

    def write() -> None:
        nonlocal writes
        with closing(Link(port)) as link:
            while not stop.wait(0.1):
                numbers = random.sample(range(count), WRITES_PER_SECOND // 10)
                forms = ("DEL @" if random.random() < 0.1 else KINDS[it % len(KINDS)][0] for it in numbers)
                ask(link, [command(form, number, writes) for form, number in zip(forms, numbers)])
                writes += len(numbers)

    writer = threading.Thread(target=write, daemon=True)
    writer.start()
    start, url = time.monotonic(), f"http://127.0.0.1:{cluster.nodes[0].port}"
    process = box.start(
        "import", setup.ringkv, "import", f"redis://127.0.0.1:{port}", "--follow", "--url", url
    )

    def await_message(words: str) -> None:
        box.until(words, lambda: process.poll() is not None or words in box.messages("import"), PATIENCE)

    await_message("The snapshot is in")
    seconds = time.monotonic() - start
    await_message("Following")
    time.sleep(4 * setup.seconds)
    stop.set()
    writer.join()
    start = time.monotonic()
    process.send_signal(signal.SIGINT)
    if process.wait(PATIENCE):
        raise BenchError(f"ringkv import: {box.messages('import')}")
    return seconds, writes, time.monotonic() - start


def count_differing(source_port: int, target_port: int, count: int) -> int:
    """By content and expiry. Any key that only ringkv has shows in the number of keys."""
    differing = 0
    with closing(Link(source_port)) as source, closing(Link(target_port)) as target:
        for first in range(0, count, CHUNK):
            numbers = range(first, min(count, first + CHUNK))
            reads = [command(KINDS[number % len(KINDS)][1], number) for number in numbers]
            commands = reads + [command("PEXPIRETIME @", number) for number in numbers]
            replies = zip(commands, ask(source, commands), ask(target, commands))
            differing += len(
                {words[1] for words, a, b in replies if in_order(words, a) != in_order(words, b)}
            )
        if ask(source, [[b"DBSIZE"]]) != ask(target, [[b"DBSIZE"]]):
            raise BenchError("the two have different numbers of keys")
    return differing


def in_order(words: Sequence[bytes], reply: Reply) -> object:
    if words[0] == b"HGETALL" and isinstance(reply, list):
        return sorted(map(repr, zip(reply[::2], reply[1::2])))
    if words[0] == b"SMEMBERS" and isinstance(reply, list):
        return sorted(map(repr, reply))
    return reply


def command(form: str, key: int, number: int = 0) -> list[bytes]:
    return form.encode().replace(b"@", name(key)).replace(b"$", b"%d" % number).split()


def ask(link: Link, commands: Sequence[Sequence[bytes]]) -> list[Reply]:
    link.socket.sendall(b"".join(map(encode, commands)))
    return [link.reply() for _ in commands]
