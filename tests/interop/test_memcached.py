"""Memcached's protocols: against a real memcached, and with its clients' default settings."""

import random
import re
import socket
import subprocess
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import django.conf
from nodes import cluster, tool
from pymemcache import Client, HashClient, MemcacheError

LISTEN = ["--memcached", "127.0.0.1:0"]
NODES = []
KEYS = ["a", "b", "c"]
VALUES = ["", "x", "7", "41", "two words", "END\r\n", "18446744073709551615"]
# Never, in an hour, at once, after 30 days, and a moment in 1970.
EXPTIMES = [0, 0, 0, 3600, 3600, -1, 2592000, 2592001]


def setUpModule():
    NODES.extend(unittest.enterModuleContext(cluster(3, each=LISTEN)))
    if not django.conf.settings.configured:
        django.conf.settings.configure()


@contextmanager
def real_memcached():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [tool("memcached"), "-l", "127.0.0.1", "-p", str(port), "-u", "nobody"]
    with subprocess.Popen(command) as process:
        try:
            deadline = time.monotonic() + 30
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert time.monotonic() < deadline, "memcached does not listen"
                time.sleep(0.05)
            yield port
        finally:
            process.kill()


class Side:
    """One server, through the given ports in turn."""

    def __init__(self, case, ports):
        addresses = [("127.0.0.1", port) for port in ports]
        self.sockets = [
            case.enterContext(socket.create_connection(it, 30)) for it in addresses
        ]
        # What it last gave as each key's token. `TOKEN` in a command stands for that.
        self.tokens = {}

    def say(self, command, key=None):
        """The reply, with what may differ between two servers taken out."""
        self.sockets.append(self.sockets.pop(0))
        command = command.replace("TOKEN", self.tokens.get(key, "999999999"))
        self.sockets[0].sendall(f"{command}\r\nmn\r\n".encode())
        reply = ""
        while not reply.endswith("MN\r\n"):
            received = self.sockets[0].recv(65536)
            assert received, f"{command!r} closed the connection after {reply!r}"
            reply += received.decode()

        def hide_token(match):
            if match[2] != "0":
                self.tokens[key] = match[2]
            return match[1] + "TOKEN"

        reply = re.sub(r"(VALUE \S+ \d+ \d+ )(\d+)", hide_token, reply)
        reply = re.sub(r"( c)(\d+)", hide_token, reply)
        # memcached's clock moves once a second.
        return re.sub(r" t(\d+)", lambda it: f" t{round(int(it[1]), -2)}", reply)


def draw(rng, key):
    value, exptime = rng.choice(VALUES), rng.choice(EXPTIMES)
    flags = rng.choice([0, 1, 4294967295])
    item = f"{key} {flags} {exptime} {len(value)}"
    quiet = rng.choice(["", "", "", " noreply"])
    # docs/caches.md lists how items that are marked as won or stale differ.
    is_marked = key == KEYS[0]
    verbs = ["set", "set", "add", "replace", "append", "prepend"]
    verb = rng.choice(verbs[:4] if is_marked else verbs)
    # A number that becomes shorter is padded by memcached alone, so these are followed by a `set`.
    step = rng.choice([0, 1, 10, 2**63])
    afterwards = f"\r\nset {key} 0 0 2\r\n12"

    def some(*choices):
        return "".join(f" {it}" for it in choices if rng.random() < 0.35)

    mode = "M" + rng.choice("SER" if is_marked else "SERAP")
    meta_set = some("c", "k", "q", "Oab", f"F{flags}", f"T{exptime}", mode, "CTOKEN")
    meta_step = some("v", "k", "q", "N3600", "t", "J5", f"D{step}", "MD", "T7200")
    return rng.choice(
        [
            f"{verb} {item}{quiet}\r\n{value}",
            f"{verb} {item}{quiet}\r\n{value}",
            f"cas {item} TOKEN{quiet}\r\n{value}",
            f"get {' '.join(rng.choices(KEYS, k=3))}",
            f"gets {key}",
            f"gets {key}",
            f"{rng.choice(['gat', 'gats'])} {exptime} {key}",
            f"touch {key} {exptime}{quiet}",
            f"delete {key}{quiet}",
            f"{rng.choice(['incr', 'decr'])} {key} {step}{quiet}{afterwards}",
            f"mg {key}{some('v', 'c', 'f', 's', 't', 'k', 'q', 'O1', 'T7200')}",
            f"mg {key} v c{some('f', 'N3600', 't', 'R9000') if is_marked else ''}",
            f"ms {key} {len(value)}{meta_set}\r\n{value}",
            f"md {key}{some('k', 'q', 'O2', 'CTOKEN')}{some('I') * is_marked}",
            f"ma {key}{meta_step}{afterwards}",
        ]
    )


class Differential(unittest.TestCase):
    def setUp(self):
        self.real = Side(self, [self.enterContext(real_memcached())])

    def compare(self, ours, commands):
        log = []
        for command, key in commands:
            expected = self.real.say(command, key)
            log.append(f"{command!r} -> {expected!r}")
            past = "\n".join([it for it in log if key and f" {key}" in it][-8:])
            self.assertEqual(ours.say(command, key), expected, f"{command!r}\n{past}")

    def compare_random_commands(self, nodes, count, changes_token):
        rng = random.Random(count)
        commands = []
        for key in rng.choices(KEYS, k=count):
            commands.append((command := draw(rng, key), key))
            if re.match(changes_token, command):
                commands.append((f"gets {key}", key))
        ours = Side(self, [node.memcached_port for node in nodes])
        self.compare(ours, [("flush_all", None), *commands])

    def test_random_commands_in_memory(self):
        self.compare_random_commands(NODES, 3000, "mg a")

    def test_random_commands_on_disk(self):
        nodes = self.enterContext(cluster(1, each=LISTEN))
        nodes[0].fetch("/v1/namespaces/memcached", "PUT", b"{}")
        self.compare_random_commands(nodes, 1000, "mg|gat|touch")

    def test_mistakes(self):
        mistakes = ["", "nonsense", "GET a", "get", f"get {'k' * 251}", "delete"]
        mistakes += ["delete a 5", "incr a", "incr a x", "incr a -1", "touch a x"]
        mistakes += ["gat x a", "mg a v v", "mg a !", "mg a Tx", "mg *** b", "stats x"]
        mistakes += ["set t 0 0 1\r\nx\r\nincr t 1", "verbosity 1", "flush_all x"]
        mistakes += ["ms YQ== 1 b k\r\nx\r\nget a"]
        ours = Side(self, [NODES[0].memcached_port])
        self.compare(ours, [(it, None) for it in mistakes])


class Clients(unittest.TestCase):
    def test_pymemcache(self):
        client = Client(("127.0.0.1", NODES[0].memcached_port))
        self.addCleanup(client.close)
        client.set_many({"x": "1", "y": "2"})
        self.assertEqual(client.incr("x", 4), 5)
        _, token = client.gets("y")
        swaps = [client.cas("y", value, token) for value in ("3", "4")]
        self.assertEqual(swaps, [True, False])
        client.append("y", "0")
        self.assertEqual(client.get_many(["x", "y", "z"]), {"x": b"5", "y": b"30"})
        self.assertGreaterEqual(client.stats()[b"get_hits"], 3)
        client.flush_all()
        self.assertIsNone(client.get("x"))

    def test_pymemcache_and_django_keep_their_items_when_a_node_dies(self):
        from django.core.cache.backends.memcached import PyMemcacheCache

        nodes = self.enterContext(cluster(3, each=LISTEN))
        servers = [f"127.0.0.1:{node.memcached_port}" for node in nodes]
        cache, client = PyMemcacheCache(servers, {}), HashClient(servers)
        self.addCleanup(cache.close)
        self.addCleanup(client.close)
        pages = {f"page{number}": {"number": number} for number in range(30)}
        self.assertEqual(cache.set_many({**pages, "hits": 1}), [])
        self.assertEqual([cache.add("hits", 9), cache.incr("hits", 4)], [False, 5])
        counts = {f"count{number}": b"7" for number in range(30)}
        self.assertEqual(client.set_many(counts, noreply=False), [])

        nodes[0].kill()
        for reader, items in (cache, pages), (client, counts):
            # pymemcache raises an error for a dead server, until it has tried that three times, a second apart.
            deadline, found = time.monotonic() + 60, {}
            while found != items:
                self.assertLess(time.monotonic(), deadline, found)
                time.sleep(0.2)
                try:
                    found = reader.get_many(list(items))
                except (OSError, MemcacheError):
                    pass
        self.assertEqual([cache.decr("hits"), cache.touch("hits")], [4, True])
        cache.set("new", [1])
        self.assertEqual([cache.get("new"), cache.delete("new")], [[1], True])

    def test_django_redis_counts_every_increment_in_a_memory_namespace(self):
        from django_redis.cache import RedisCache

        NODES[0].fetch("/v1/namespaces/db1", "PUT", b'{"storage": "memory"}')
        caches = [RedisCache(f"redis://127.0.0.1:{it.resp_port}/1", {}) for it in NODES]
        self.assertEqual([it.add("hits", 0) for it in caches], [True, False, False])
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda turn: caches[turn % 3].incr("hits"), range(100)))
        self.assertEqual((caches[0].get("hits"), caches[1].keys("*")), (100, ["hits"]))
        caches[2].clear()
        self.assertIsNone(caches[0].get("hits"))
