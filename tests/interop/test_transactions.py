"""Blocks, WATCH and scripts go from several connections to a transactional namespace and to Valkey."""

import socket
import unittest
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

READS = {
    "string": ["GET"],
    "hash": ["HGETALL"],
    "set": ["SMEMBERS"],
    "list": ["LRANGE", "0", "-1"],
    "zset": ["ZRANGE", "0", "-1", "WITHSCORES"],
    "none": ["EXISTS"],
}

Block = list[list[str]]


class Watch:
    """What has become of one connection's watched keys, as Valkey shows them."""

    def __init__(self, observer: Connection) -> None:
        self.observer = observer
        self.contents: dict[str, object] = {}
        self.has_changed = False
        self.was_written = False

    def add(self, key: str) -> None:
        self.contents.setdefault(key, self.content_of(key))

    def note(self, block: Block) -> None:
        self.has_changed |= any(
            self.content_of(key) != content for key, content in self.contents.items()
        )
        self.was_written |= any(
            self.contents.keys() & words[1:] and self.is_write(words[0])
            for words in block
        )

    def is_open_question(self) -> bool:
        """Writes that leave a key as it was may or may not abort, as docs/transactions.md says."""
        return self.was_written and not self.has_changed

    def content_of(self, key: str) -> object:
        name, *rest = READS[self.observer.call("TYPE", key)[1]]
        content = self.observer.ask([name, key, *rest])
        return content, self.observer.call("PEXPIRETIME", key)

    def is_write(self, name: str) -> bool:
        ((_, info),) = self.observer.call("COMMAND", "INFO", name)[1]
        return not info or ("+", "readonly") not in info[2][1]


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
    return block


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


class Transactions(unittest.TestCase):
    def test_replies_agree(self) -> None:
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
                self.play(Random(seed), pairs)

    def play(self, dice: Random, pairs: list[tuple[Connection, Connection]]) -> None:
        story: list[object] = []
        aborted = 0
        observer = pairs[0][1]
        watches = [Watch(observer) for _ in pairs]
        for _ in range(STEPS):
            client = dice.randrange(len(pairs))
            ours, theirs = pairs[client]
            action = dice.choice(["command", "command", "watch", "block", "script"])
            if action in ("command", "watch"):
                watch = ["WATCH", dice.choice(POOLS["key"])]
                words = watch if action == "watch" else draw(dice)
                story.append((client, words))
                if difference := differ(words, ours, theirs):
                    self.fail(f"{difference}, after {story[-12:]}")
                if action == "watch":
                    watches[client].add(words[1])
                else:
                    for each in watches:
                        each.note([words])
                continue

            block = draw_any_block(dice)
            story.append((client, action, block))
            if action == "block":
                if watches[client].is_open_question():
                    self.assertEqual(ours.call("UNWATCH"), theirs.call("UNWATCH"))
                watches[client] = Watch(observer)
            run = Connection.run_block if action == "block" else run_script
            got, wanted = run(ours, block), run(theirs, block)
            aborted += wanted[0][0] == ABORTED
            for each in watches:
                each.note(block)
            if len(got) != len(wanted) or not all(
                map(agree_in_block, block, got, wanted)
            ):
                self.fail(
                    f"ringkv says {got}, and Valkey {wanted}, after {story[-12:]}"
                )
        self.assertGreater(aborted, 0)
