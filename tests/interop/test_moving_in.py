"""Moving in from a real Valkey: by RESTORE, from an RDB file, and live."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from random import Random

import redis
from nodes import BINARY, cluster, tool

# To try another server, such as redis-server 6 or 8.
SERVER = os.environ.get("MOVE_FROM", tool("valkey-server"))
FAR = 4_102_444_800_000
LIBRARY = (
    "#!lua name=moved\nredis.register_function('answer', function() return 42 end)"
)


def connect(port, database=0):
    """It returns replies as they come."""
    client = redis.Redis(port=port, db=database, protocol=2)
    client.response_callbacks.clear()
    return client


def fill(client):
    """Every type, small and large, so that each has its compact encoding and its plain one."""
    call = client.execute_command
    for name, value in {
        "": "empty key",
        "number": -70_000,
        "long": "ab" * 5000,
        b"\xff\0": b"\0\xff",
    }.items():
        call("SET", name, value)
    for size in 3, 1500:
        names = [f"name {number}" for number in range(size)]
        numbers = [(-7) ** (number % 22) + number for number in range(size)]
        call("RPUSH", f"list{size}", *names, *numbers, "", "x" * 10_000)
        call("SADD", f"set{size}", *names)
        call("SADD", f"numbers{size}", *numbers)
        call(
            "HSET",
            f"hash{size}",
            *(word for pair in zip(names, numbers) for word in pair),
        )
        scores = ["-inf", 0.1, *numbers]
        call(
            "ZADD",
            f"scores{size}",
            *(word for pair in zip(scores, names) for word in pair),
        )
        call("PFADD", f"count{size}", *names)
        for number in range(1, min(size, 250) + 1):
            fields = ["a", number] if number % 4 else ["b", "", "c", "other fields"]
            call("XADD", f"stream{size}", f"{number}-{100 - number % 7}", *fields)
        call("XGROUP", "CREATE", f"stream{size}", "workers", 0)
        call(
            "XREADGROUP",
            "GROUP",
            "workers",
            "ada",
            "COUNT",
            2,
            "STREAMS",
            f"stream{size}",
            ">",
        )
        call("XGROUP", "CREATECONSUMER", f"stream{size}", "workers", "idle")
        call("XDEL", f"stream{size}", "2-98")
        if call("COMMAND", "INFO", "HPEXPIREAT") != [None]:
            call("HPEXPIREAT", f"hash{size}", FAR + 5, "FIELDS", 1, names[0])
            call("HPEXPIREAT", f"hash{size}", FAR + 9, "FIELDS", 1, names[2])
    for number, length in enumerate(range(16_376, 16_381), 1):
        call("XADD", "long entries", number, "body", "b" * length, "kind", "x")
    call("XGROUP", "CREATE", "empty stream", "waiting", "$", "MKSTREAM")
    for key in "number", "list3", "set3", "scores1500", "stream3":
        call("PEXPIREAT", key, FAR)


def content(client):
    call = client.execute_command

    def stream(key):
        groups = [dict(zip(it[::2], it[1::2])) for it in call("XINFO", "GROUPS", key)]
        pending = [
            call("XPENDING", key, group[b"name"], "-", "+", 10_000) for group in groups
        ]
        summary = call("XINFO", "STREAM", key)
        summary = dict(zip(summary[::2], summary[1::2]))
        counts = [
            summary[it]
            for it in (b"last-generated-id", b"max-deleted-entry-id", b"entries-added")
        ]
        return (
            call("XRANGE", key, "-", "+"),
            counts,
            groups,
            [[(a, b, d) for a, b, _, d in it] for it in pending],
        )

    def fields(key):
        pairs = call("HGETALL", key)
        pairs = sorted(zip(pairs[::2], pairs[1::2]))
        return pairs, call(
            "HPEXPIRETIME", key, "FIELDS", len(pairs), *(name for name, _ in pairs)
        )

    def scores(key):
        pairs = call("ZRANGE", key, 0, -1, "WITHSCORES")
        return pairs[::2], [float(score) for score in pairs[1::2]]

    readers = {
        b"string": lambda key: call("GET", key),
        b"list": lambda key: call("LRANGE", key, 0, -1),
        b"set": lambda key: sorted(call("SMEMBERS", key)),
        b"zset": scores,
        b"hash": fields,
        b"stream": stream,
    }
    return {
        key: (readers[call("TYPE", key)](key), call("PEXPIRETIME", key))
        for key in call("KEYS", "*")
    }


class MovingIn(unittest.TestCase):
    flags = ()

    def setUp(self):
        [self.node] = self.enterContext(cluster(1, *self.flags))
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.port = self.start_server()
        self.source = self.enterContext(connect(self.port))
        self.target = self.enterContext(connect(self.node.resp_port))
        fill(self.source)

    def start_server(self, *flags):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = [
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--repl-diskless-sync-delay",
            "0",
            *flags,
        ]
        server = self.enterContext(
            subprocess.Popen([SERVER, *flags], cwd=self.home, stdout=subprocess.PIPE)
        )
        self.addCleanup(server.kill)
        self.assertTrue(any(b"Ready to accept" in line for line in server.stdout))
        return port

    def start_import(self, *arguments):
        command = [BINARY, "import", "--url", self.node.http, *arguments]
        process = self.enterContext(
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        )
        self.addCleanup(process.kill)
        return process

    def ends(self, process, status, words):
        messages = process.communicate(timeout=120)[1]
        self.assertEqual(
            (process.returncode, words in messages), (status, True), messages
        )

    def assert_equal_databases(self, *databases):
        for database in databases:
            with (
                connect(self.port, database) as source,
                connect(self.node.resp_port, database) as target,
            ):
                wanted, got = content(source), content(target)
            self.assertEqual(sorted(got), sorted(wanted))
            for key, value in wanted.items():
                self.assertEqual(got[key], value, key)

    def test_restore_takes_what_dump_gives(self):
        for key in self.source.keys("*"):
            expires = max(0, self.source.pexpiretime(key))
            self.target.restore(key, expires, self.source.dump(key), absttl=True)
        self.assert_equal_databases(0)

        payload = self.source.dump("set3")
        for cause, arguments in {
            "BUSYKEY": ("long", 0, payload),
            "checksum": ("long", 0, payload[:-1] + bytes([payload[-1] ^ 1]), "REPLACE"),
            "Invalid TTL": ("new", -1, payload),
        }.items():
            with self.assertRaisesRegex(redis.ResponseError, cause):
                self.target.execute_command("RESTORE", *arguments)
        self.target.restore("long", 60_000, payload, replace=True)
        self.assertEqual(
            (self.target.scard("long"), self.target.ttl("long") > 0), (3, True)
        )

    def test_a_file_is_checked_whole_and_what_cannot_be_carried_is_listed(self):
        self.source.function_load(LIBRARY)
        self.source.sadd("too long", "m" * 9000)
        self.source.copy("hash3", "elsewhere", destination_db=5)
        self.source.save()
        file, damaged = self.home / "dump.rdb", self.home / "damaged.rdb"
        whole = file.read_bytes()
        flipped = whole.replace(b"empty key", b"empty kex")
        for content_, cause in (
            (whole[:-100], "cut short"),
            (flipped, "checksum"),
            (b"a,b\n", "RDB file"),
        ):
            damaged.write_bytes(content_)
            self.ends(self.start_import(damaged), 3, cause)
        self.assertEqual(self.target.dbsize(), 0)

        self.ends(
            self.start_import(file), 3, 'Not carried: key "too long" of database 0'
        )
        self.source.delete("too long")
        self.assert_equal_databases(0, 5)
        self.assertEqual(self.target.fcall("answer", 0), 42)

    def test_a_live_server_is_followed_until_the_switch(self):
        url = f"redis://127.0.0.1:{self.port}"
        self.ends(self.start_import(url), 0, "Imported")
        self.assert_equal_databases(0)
        self.ends(self.start_import(url, "--follow"), 3, "--prune")

        self.source.delete("long")
        follower = self.start_import(url, "--follow", "--prune")
        self.assertTrue(any("The snapshot is in" in line for line in follower.stderr))
        commands = [
            "INCR n$", "DEL n$ l$", "RPUSH l$ $", "LMOVE list3 l$ LEFT LEFT", "ZUNIONSTORE z$ 1 scores3",
            "HINCRBY hash3 f$ 1", "SPOP set1500", "MOVE n$ 2", "COPY set3 c$ DB 3 REPLACE", "SWAPDB 2 3",
            "XADD stream3 * a $", "XREADGROUP GROUP workers w$ COUNT 1 STREAMS stream3 >", "XGROUP CREATECONSUMER stream3 workers c$",
            "SET brief$ v PX 20", "MSET m$ $ other $", "PERSIST number",
        ]  # fmt: skip
        random = Random(1)
        for _ in range(300):
            self.source.execute_command(
                *random.choice(commands).replace("$", str(random.randrange(4))).split()
            )
            time.sleep(0.005)
        with connect(self.port, 3) as third:
            third.flushdb()
        # Not to leave a key that expires between the reads of the two sides.
        self.source.delete(*(f"brief{number}" for number in range(4)))
        follower.send_signal(signal.SIGINT)
        self.ends(follower, 0, "Imported")
        self.assert_equal_databases(0, 2, 3)

    def test_a_replica_is_followed_and_a_forgotten_writer_fails_the_switch(self):
        replica = self.start_server(
            "--replicaof", "127.0.0.1", str(self.port), "--dbfilename", "replica.rdb"
        )
        third = self.enterContext(connect(self.port, 3))

        def write(value):
            third.set("key", value)
            self.assertEqual(third.wait(1, 20_000), 1)

        def follow():
            follower = self.start_import(
                f"redis://127.0.0.1:{replica}/3", "--follow", "--prune"
            )
            self.assertTrue(
                any("The snapshot is in" in line for line in follower.stderr)
            )
            return follower

        # The second write is the first that the replica hears, and no SELECT comes after its own.
        write("first")
        write("second")
        follower = follow()
        write("third")
        follower.send_signal(signal.SIGINT)
        self.ends(follower, 0, "Copied 1 changes")
        self.assertEqual(self.target.get("key"), b"third")

        follower = follow()
        follower.send_signal(signal.SIGINT)
        while follower.poll() is None:
            third.incr("forgotten")
            time.sleep(0.01)
        self.ends(follower, 3, "still takes writes")
        self.ends(
            self.start_import(f"redis://127.0.0.1:{replica}/99"), 3, "out of range"
        )


class MovingIntoTransactions(MovingIn):
    flags = ("--transactions",)
