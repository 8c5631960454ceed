"""The same commands go to ringkv and to Valkey, and the replies must agree."""

import json
import os
import socket
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

from commands import LINES, draw, draw_block, draw_from
from nodes import cluster, tool

SEEDS = range(int(os.environ.get("DIFFERENTIAL_SEEDS", "6")))
STEPS = 1000
# Redis promises no order for these.
UNORDERED = {
    "KEYS",
    "HKEYS",
    "HVALS",
    "SMEMBERS",
    "SINTER",
    "SUNION",
    "SDIFF",
}
UNORDERED |= {"HGETALL", "SCAN", "HSCAN", "SSCAN", "ZSCAN"}
# Each with a command that gives all that it can draw.
RANDOM = {
    "SPOP": "SRANDMEMBER",
    "SRANDMEMBER": "SRANDMEMBER",
    "HRANDFIELD": "HRANDFIELD",
    "ZRANDMEMBER": "ZRANDMEMBER",
}
CLOCKED = {"TTL": 1, "EXPIRETIME": 1, "HTTL": 1, "HEXPIRETIME": 1}
CLOCKED |= {"PTTL": 1000, "PEXPIRETIME": 1000, "HPTTL": 1000, "HPEXPIRETIME": 1000}

# The type's byte, and the text or the items.
Reply = tuple[str, Any]
# In place of the type's byte, if a watched key has changed.
ABORTED = "aborted"


class Connection:
    def __init__(self, stream: socket.socket) -> None:
        stream.settimeout(30)
        self.file = stream.makefile("rwb")
        stream.close()

    def call(self, *words: str) -> Reply:
        frame = f"*{len(words)}\r\n" + "".join(
            f"${len(word)}\r\n{word}\r\n" for word in words
        )
        self.file.write(frame.encode("latin-1"))
        self.file.flush()
        return self.read()

    def read(self) -> Reply:
        line = self.file.readline().decode("latin-1")
        kind, text = line[0], line[1:-2]
        if kind in "$=" and text != "-1":
            return kind, self.file.read(int(text) + 2)[:-2].decode("latin-1")
        if kind in "*~%" and text != "-1":
            return kind, [
                self.read() for _ in range(int(text) * (2 if kind == "%" else 1))
            ]
        return kind, None if kind in "$*" else text

    def ask(self, words: list[str]) -> Reply:
        """Follows a scan to its end, and sorts what has no order."""
        return self.settle(words, self.call(*words))

    def run_block(self, block: list[list[str]]) -> list[Reply]:
        """The reply of each command, or else the error or abort of the whole block."""
        for words in (["MULTI"], *block):
            self.call(*words)
        kind, body = self.call("EXEC")
        if kind == "_" or body is None:
            return [(ABORTED, kind)]
        if kind != "*":
            return [(kind, body)]
        return [self.settle(*pair) for pair in zip(block, body, strict=True)]

    def settle(self, words: list[str], reply: Reply) -> Reply:
        kind, body = reply
        if words[0] not in UNORDERED or not isinstance(body, list):
            return kind, body
        if words[0].endswith("SCAN"):
            (_, cursor), (_, body) = body
            while words[0] == "SCAN" and cursor != "0":
                (_, cursor), (_, more) = self.call("SCAN", cursor, *words[2:])[1]
                body += more
        paired = words[0] in ("HGETALL", "HSCAN", "ZSCAN")
        if paired and "NOVALUES" not in words and body and body[0][0] == "$":
            body = list(zip(body[::2], body[1::2], strict=True))
        return kind, sorted(body)


def elements(words: list[str], reply: Reply) -> list[Any]:
    kind, body = reply
    if not isinstance(body, list):
        return [reply] if kind == "$" and body is not None else []
    if words[-1].startswith("WITH") and body and body[0][0] == "$":
        return list(zip(body[::2], body[1::2], strict=True))
    return body


def draws_agree(words: list[str], ours: Reply, valkey: Connection) -> bool:
    """As many as Valkey draws, each of them there, and repeated only if it may be."""
    everything = [RANDOM[words[0]], *words[1:2], "1000", *words[3:]]
    there = elements(words, valkey.call(*everything))
    theirs = valkey.call(*words)
    drawn, wanted = elements(words, ours), elements(words, theirs)
    if not wanted:
        return ours == theirs
    if words[0] == "SPOP" and len(wanted) < len(there):
        # Valkey goes on with the set that ringkv has left.
        valkey.call("SADD", words[1], *(name for _, name in wanted))
        valkey.call("SREM", words[1], *(name for _, name in drawn))
    repeats = any(drawn.count(one) > 1 for one in drawn)
    return (
        (ours[0], len(drawn)) == (theirs[0], len(wanted))
        and all(one in there for one in drawn)
        and (not repeats or words[2].startswith("-"))
    )


def differ(words: list[str], ours: Connection, valkey: Connection) -> str | None:
    got = ours.ask(words)
    if words[0] in RANDOM and len(words) > 1:
        return None if draws_agree(words, got, valkey) else f"ringkv draws {got}"
    wanted = valkey.ask(words)
    return (
        None
        if agree(words[0], got, wanted)
        else f"ringkv says {got}, and Valkey {wanted}"
    )


def blocks_differ(
    block: list[list[str]], ours: Connection, valkey: Connection
) -> str | None:
    got, wanted = ours.run_block(block), valkey.run_block(block)
    names = [words[0] for words in block]
    if len(got) == len(wanted) and all(map(agree, names, got, wanted)):
        return None
    return f"ringkv says {got}, and Valkey {wanted}"


def agree(name: str, ours: Reply, theirs: Reply) -> bool:
    if name == "RANDOMKEY":
        return ours[0] == theirs[0] and bool(ours[1]) == bool(theirs[1])
    if name in CLOCKED and ours[0] == theirs[0] == "*":
        return len(ours[1]) == len(theirs[1]) and all(
            map(agree, [name] * len(ours[1]), ours[1], theirs[1])
        )
    if (
        name in CLOCKED
        and ours[0] == theirs[0] == ":"
        and min(int(ours[1]), int(theirs[1])) > 0
    ):
        return abs(int(ours[1]) - int(theirs[1])) <= 30 * CLOCKED[name]
    return ours == theirs


@contextmanager
def valkey() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        path = f"{home}/socket"
        command = [
            tool("valkey-server"),
            "--port",
            "0",
            "--unixsocket",
            path,
            "--save",
            "",
        ]
        with subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL) as process:
            try:
                deadline = time.monotonic() + 30
                while not os.path.exists(path):
                    assert time.monotonic() < deadline, "Valkey did not start"
                    time.sleep(0.05)
                yield path
            finally:
                process.kill()


class Differential(unittest.TestCase):
    def test_replies_agree(self) -> None:
        self.compare(self.play)

    def test_replies_on_busy_streams_agree(self) -> None:
        self.compare(self.play_streams)

    def test_replies_agree_with_history_and_a_feed(self) -> None:
        self.compare(self.play, history=3, changes="1h")

    def compare(
        self,
        play: Callable[[Random, list[Connection], Connection], None],
        **settings: object,
    ) -> None:
        nodes, path = self.enterContext(cluster(3)), self.enterContext(valkey())
        nodes[0].fetch("/v1/namespaces/default", "PUT", json.dumps(settings).encode())
        for seed in SEEDS:
            ours = [
                Connection(socket.create_connection(("127.0.0.1", node.resp_port)))
                for node in nodes
            ]
            local = socket.socket(socket.AF_UNIX)
            local.connect(path)
            theirs, dice = Connection(local), Random(seed)
            for connection in (*ours, theirs):
                self.addCleanup(connection.file.close)
                connection.call("HELLO", str(2 + seed % 2))
                self.assertEqual(connection.call("FLUSHALL"), ("+", "OK"))
            with self.subTest(seed=seed):
                play(dice, ours, theirs)

    def play_streams(
        self, dice: Random, ours: list[Connection], theirs: Connection
    ) -> None:
        """Among all commands, a group would seldom live to have pending entries."""
        lines = [line for line in LINES if line[0].startswith("X")]
        story = []
        for step in range(STEPS // 2):
            words = draw_from(lines, dice) if step % 100 else ["DEL", "x1", "x2"]
            story.append(words)
            if difference := differ(words, dice.choice(ours), theirs):
                self.fail(f"{difference}, after {story[-(step % 100) - 1 :]}")

    def play(self, dice: Random, ours: list[Connection], theirs: Connection) -> None:
        story = []
        for step in range(STEPS):
            if step % 3 == 2:
                block = draw_block(dice, RANDOM)
                if difference := blocks_differ(block, dice.choice(ours), theirs):
                    self.fail(f"{block}: {difference}")
                story += block
            words = draw(dice)
            story.append(words)
            if difference := differ(words, dice.choice(ours), theirs):
                before = [
                    earlier for earlier in story if set(words[1:2]) & set(earlier[1:])
                ]
                self.fail(f"{words}: {difference}. Before: {before[-8:]}")
