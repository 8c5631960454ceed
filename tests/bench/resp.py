"""A client of the Redis protocol that checks every reply."""

import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from .processes import BenchError

Command = Sequence[bytes]
Reply = bytes | int | None | list["Reply"]
# A command, and the reply that it must get.
Exchange = tuple[Command, Reply]

CHUNK = 1000
LOADERS = 4


class Link:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), 600)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def close(self) -> None:
        self.replies.close()
        self.socket.close()

    def call(self, command: Command, expected: Reply) -> float:
        """Returns the seconds until the reply."""
        start = time.perf_counter()
        self.socket.sendall(encode(command))
        reply = self.reply()
        seconds = time.perf_counter() - start
        if reply != expected:
            raise BenchError(f"{command[0].decode()} answered {reply!r:.200} in place of {expected!r:.200}")
        return seconds

    def reply(self) -> Reply:
        line = self.replies.readline()
        kind, rest = line[:1], line[1:-2]
        if kind == b"+":
            return rest
        if kind == b":":
            return int(rest)
        if kind == b"*":
            return [self.reply() for _ in range(int(rest))]
        if kind == b"$":
            return None if rest == b"-1" else self.replies.read(int(rest) + 2)[:-2]
        raise BenchError(f"a command failed: {line.decode(errors='replace') or 'the connection closed'}")


def encode(command: Command) -> bytes:
    return b"*%d\r\n" % len(command) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in command)


def name(number: int) -> bytes:
    return b"k%07d" % number


def pairs(names: list[bytes]) -> list[bytes]:
    """Each name, followed by a value."""
    return [word for each in names for word in (each, b"v")]


def load(connect: Callable[[], Link], count: int, exchanges: Callable[[list[bytes]], list[Exchange]]) -> None:
    """Has `exchanges` make the commands for `count` names, a chunk at a time, and sends them."""
    starts = iter(range(0, count, CHUNK))

    def work(_: int) -> None:
        with closing(connect()) as link:
            for start in starts:
                names = [name(number) for number in range(start, min(count, start + CHUNK))]
                for exchange in exchanges(names):
                    link.call(*exchange)

    pool = ThreadPoolExecutor(LOADERS)
    try:
        list(pool.map(work, range(LOADERS)))
    finally:
        # After a failure or Ctrl-C, the other loaders end when their servers are stopped.
        pool.shutdown(wait=False)
