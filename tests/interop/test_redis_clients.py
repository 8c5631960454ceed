"""Redis clients and frameworks, with their default settings, against three nodes."""

import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import redis
from nodes import TARGET, Node, cluster, tool

NODES: list[Node] = []
# Every test that valkey-benchmark has, but for streams.
BENCHMARKS = "ping,set,get,incr,lpush,rpush,lpop,rpop,sadd,hset,spop,zadd,zpopmin,lrange,mset,mget"
BENCHMARKS += ",function_load,fcall"


def setUpModule() -> None:
    NODES.extend(unittest.enterModuleContext(cluster(3)))


def run(*command: str, **variables: str) -> str:
    done = subprocess.run(
        command,
        capture_output=True,
        check=False,
        text=True,
        timeout=300,
        env=variables or None,
    )
    assert done.returncode == 0 and not done.stderr, done
    return done.stdout


class Clients(unittest.TestCase):
    def connect(self, node):
        return self.enterContext(redis.Redis("127.0.0.1", node.resp_port))

    def test_redis_py_shares_its_data_with_http(self):
        first, second = self.connect(NODES[0]), self.connect(NODES[1])
        first.set("greeting", "hello", ex=100)
        self.assertEqual(NODES[2].fetch("/v1/kv/default/greeting"), b"hello")
        pipeline = (
            second.pipeline()
            .hset("user", mapping={"a": 1, "b": 2})
            .hgetall("user")
            .incr("visits")
        )
        self.assertEqual(pipeline.execute(), [2, {b"a": b"1", b"b": b"2"}, 1])
        self.assertIn(b"greeting", list(second.scan_iter()))
        with self.assertRaisesRegex(redis.ResponseError, "WATCH needs a namespace"):
            first.pipeline().watch("user")

    def test_monitoring_tools_see_true_counts(self):
        (node,) = self.enterContext(cluster(1))
        client = self.connect(node)
        client.mset({"a": 1, "b": 2, "c": "x" * 1000})
        cli = [tool("valkey-cli"), "-p", str(node.resp_port)]
        # It runs until it is stopped, and buffers its lines unless told otherwise.
        command = ["stdbuf", "-oL", *cli, "--stat"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as stat:
            lines = [stat.stdout.readline() for _ in range(3)]
            stat.kill()
        keys, memory, clients, blocked, requests, _, connections = lines[2].split()
        self.assertEqual((keys, clients, blocked, connections), ("3", "2", "0", "2"))
        self.assertRegex(memory, r"^\d+\.\d+M$")
        self.assertGreater(int(requests), 2)

        self.assertRegex(
            run(*cli, "--memkeys"), r"Biggest +string found .*c.* has 1001 bytes"
        )
        self.assertEqual(client.client_info()["db"], 0)
        self.assertIn("redis-py", [it["lib-name"][:8] for it in client.client_list()])

    def test_a_lock_has_one_holder(self):
        def add_ten(client):
            for _ in range(10):
                with client.lock(
                    "guard", timeout=60, sleep=0.01, blocking_timeout=120
                ) as lock:
                    client.set("guarded", int(client.get("guarded") or 0) + 1)
                    lock.extend(1)

        with ThreadPoolExecutor() as pool:
            list(pool.map(add_ten, [self.connect(node) for node in NODES]))
        self.assertEqual(NODES[0].fetch("/v1/kv/default/guarded"), b"30")

    def test_a_flask_login_survives_its_node(self):
        from flask import Flask, session
        from flask_session import Session

        def site(node):
            app = Flask(__name__)
            app.config.update(SESSION_TYPE="redis", SESSION_REDIS=self.connect(node))
            Session(app)
            app.add_url_rule(
                "/login", "login", lambda: session.setdefault("user", "ada")
            )
            app.add_url_rule("/logout", "logout", lambda: session.clear() or "")
            app.add_url_rule("/me", "me", lambda: session.get("user", "nobody"))
            return app.test_client()

        nodes = self.enterContext(cluster(3))
        first, second = site(nodes[0]), site(nodes[1])
        first.get("/login")
        cookie = first.get_cookie("session").value
        nodes[0].kill()
        second.set_cookie("session", cookie)
        self.assertEqual(second.get("/me").text, "ada")
        second.get("/logout")
        second.set_cookie("session", cookie)
        self.assertEqual(second.get("/me").text, "nobody")

    def test_the_django_cache(self):
        from django.core.cache.backends.redis import RedisCache

        cache = RedisCache(f"redis://127.0.0.1:{NODES[0].resp_port}/1", {})
        self.assertEqual(
            [cache.add("page", {"a": 1}), cache.add("page", 2)], [True, False]
        )
        cache.set_many({"hits": 1, "other": [2]}, 60)
        self.assertEqual(cache.incr("hits", 4), 5)
        self.assertEqual(
            cache.get_many(["page", "hits", "none"]), {"page": {"a": 1}, "hits": 5}
        )
        self.assertEqual(
            [cache.touch("page", None), cache.delete("other")], [True, True]
        )
        cache.clear()
        self.assertIsNone(cache.get("page"))

    def test_ioredis_and_connect_redis(self):
        script, ports = (
            Path(__file__).with_name("clients.cjs"),
            [str(node.resp_port) for node in NODES],
        )
        output = run(
            tool("node"),
            str(script),
            *ports,
            NODE_PATH=str(TARGET / "npm" / "node_modules"),
        )
        self.assertEqual(output, "done\n")

    def test_valkey_cli(self):
        cli = [tool("valkey-cli"), "-p", str(NODES[0].resp_port), "-n", "2"]
        self.assertEqual(run(*cli, "rpush", "queue", "a", "b"), "2\n")
        self.assertEqual(run(*cli, "-3", "lrange", "queue", "0", "-1"), "a\nb\n")
        self.assertEqual(run(*cli, "--scan"), "queue\n")

    def test_valkey_benchmark(self):
        port = str(NODES[0].resp_port)
        output = run(
            tool("valkey-benchmark"),
            "-p",
            port,
            "--dbnum",
            "3",
            "-n",
            "200",
            "--csv",
            "-t",
            BENCHMARKS,
        )
        names = {
            line.split(",")[0].strip('"').lower().replace(" ", "_")
            for line in output.splitlines()
        }
        for name in BENCHMARKS.split(","):
            self.assertTrue(
                any(ran.startswith(name) for ran in names), f"{name} is not in {output}"
            )
