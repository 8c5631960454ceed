"""Blocks, WATCH and scripts go from several connections to a transactional namespace and to Valkey."""

import socket
import unittest
from collections.abc import Callable
from random import Random

from commands import POOLS, draw
from nodes import cluster
from test_differential import (
    ABORTED,
    RANDOM,
    SEEDS,
    Connection,
    Reply,
    agree,
    differ,
    valkey,
)

STEPS = 1000
# It runs the commands in ARGV, each after its number of words, and so declares none of its keys.
SCRIPT = """
local replies, at = {}, 1
while at <= #ARGV do
  local last = at + ARGV[at]
  replies[#replies + 1] = redis.pcall(unpack(ARGV, at + 1, last))
  at = last + 1
end
return replies
"""

WATCHABLE = {*POOLS["key"], "lex", "flt"}
# Valkey's watchers overlook what these do to a stream, and ringkv's do not.
OVERLOOKED = {"XGROUP", "XREADGROUP", "XACK", "XCLAIM", "XAUTOCLAIM", "XSETID"}
NO_STREAMS = [key for key in POOLS["key"] if key not in POOLS["stream"]]

Block = list[list[str]]
# To ringkv, and to Valkey.
Pair = tuple[Connection, Connection]


def with_purges(block: Block) -> Block:
    """Valkey's DBSIZE counts a key that MSETEX has made with a past expiry, until something looks at it."""
    purge = [["EXISTS", *POOLS["key"]]]
    return [it for words in block for it in [words] + purge * (words[0] == "MSETEX")]


def draw_any_block(dice: Random) -> Block:
    """Any commands on any keys. Those that chance or a cursor would decide take all there is."""
    block = [draw(dice) for _ in range(dice.randint(1, 7))]
    for words in block:
        if words[0] == "SPOP" and len(words) > 1:
            words[2:] = ["100"]
        if words[0] == "SCAN" and len(words) > 1:
            words += ["COUNT", "1000"]
    if dice.random() < 0.02:
        block.insert(dice.randint(0, len(block)), ["FLUSHDB"])
    return with_purges(block)


def run_script(connection: Connection, block: Block) -> list[Reply]:
    counted = [word for words in block for word in (str(len(words)), *words)]
    kind, body = connection.call("EVAL", SCRIPT, "0", *counted)
    if kind != "*":
        return [(kind, body)]
    return [connection.settle(*pair) for pair in zip(block, body, strict=True)]


def agree_in_block(words: list[str], ours: Reply, theirs: Reply) -> bool:
    if words[0] not in RANDOM or ours[0] != theirs[0] or ours[0] == "-":
        return agree(words[0], ours, theirs)
    if not isinstance(ours[1], list) or not isinstance(theirs[1], list):
        return (ours[1] is None) == (theirs[1] is None)
    if words[0] == "SPOP":
        return sorted(ours[1]) == sorted(theirs[1])
    return len(ours[1]) == len(theirs[1])


def draw_write(dice: Random) -> list[str]:
    """A command that names a key, and so may write it."""
    while True:
        words = draw_any_block(dice)[0]
        if WATCHABLE.intersection(words):
            return words


class Transactions(unittest.TestCase):
    def test_replies_agree(self) -> None:
        self.compare(self.play)

    def test_the_same_writes_abort_a_watcher(self) -> None:
        self.compare(self.watch_each_write)

    def compare(self, play: Callable[[Random, list[Pair]], None]) -> None:
        nodes = self.enterContext(cluster(3, "--transactions"))
        path = self.enterContext(valkey())
        for seed in SEEDS:
            pairs = []
            for node in nodes:
                local = socket.socket(socket.AF_UNIX)
                local.connect(path)
                ours = socket.create_connection(("127.0.0.1", node.resp_port))
                pairs.append((Connection(ours), Connection(local)))
            for connection in (it for pair in pairs for it in pair):
                self.addCleanup(connection.file.close)
                connection.call("HELLO", str(2 + seed % 2))
                self.assertEqual(connection.call("FLUSHALL"), ("+", "OK"))
            with self.subTest(seed=seed):
                play(Random(seed), pairs)

    def watch_each_write(self, dice: Random, pairs: list[Pair]) -> None:
        """Each command runs twice, since a repeat mostly leaves its key as it was."""
        watchers, writers, _ = pairs
        for _ in range(STEPS // 4):
            words = draw_write(dice)
            key = dice.choice([word for word in words if word in WATCHABLE])
            for _ in range(2):
                aborts = []
                for watcher, writer in zip(watchers, writers, strict=True):
                    watcher.call("WATCH", key)
                    writer.call(*words)
                    aborts.append(watcher.run_block([["PING"]])[0][0] == ABORTED)
                if aborts != [True, False] or words[0] not in OVERLOOKED:
                    self.assertEqual(*aborts, f"{words} with a watch on {key}")

    def play(self, dice: Random, pairs: list[Pair]) -> None:
        story: list[object] = []
        aborted = 0
        for _ in range(STEPS):
            client = dice.randrange(len(pairs))
            ours, theirs = pairs[client]
            action = dice.choice(["command", "command", "watch", "block", "script"])
            if action in ("command", "watch"):
                watch = ["WATCH", dice.choice(NO_STREAMS)]
                for words in with_purges([watch if action == "watch" else draw(dice)]):
                    story.append((client, words))
                    if difference := differ(words, ours, theirs):
                        self.fail(f"{difference}, after {story[-12:]}")
                continue

            block = draw_any_block(dice)
            story.append((client, action, block))
            run = Connection.run_block if action == "block" else run_script
            got, wanted = run(ours, block), run(theirs, block)
            aborted += wanted[0][0] == ABORTED
            if len(got) != len(wanted) or not all(
                map(agree_in_block, block, got, wanted)
            ):
                self.fail(
                    f"ringkv says {got}, and Valkey {wanted}, after {story[-12:]}"
                )
        self.assertGreater(aborted, 0)
