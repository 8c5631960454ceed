"""Job queues, a websocket layer and rate limits, with their default settings, on a transactional namespace."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

import redis
from nodes import TARGET, Node, cluster, tool
from test_redis_clients import run

HERE = Path(__file__).parent
NODES: list[Node] = []


def setUpModule() -> None:
    NODES.extend(unittest.enterModuleContext(cluster(3, "--transactions")))


def url(node):
    return f"redis://127.0.0.1:{NODES[node].resp_port}"


def celery_app(address):
    from celery import Celery

    app = Celery("sums", broker=address, backend=address)

    @app.task(name="square")
    def square(number):
        return number * number

    @app.task(name="total")
    def total(numbers):
        return sum(numbers)

    return app


class Queues(unittest.TestCase):
    def start(self, *arguments):
        """A Python process that runs until the test ends."""
        process = self.enterContext(
            subprocess.Popen(
                [sys.executable, *arguments],
                cwd=HERE,
                env={**os.environ, "C_FORCE_ROOT": "1"},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        )
        self.addCleanup(process.terminate)

    def test_celery_with_results_and_a_chord(self):
        from celery import chord

        worker = f"from test_queues import *; celery_app({url(1)!r}).worker_main(['worker', '-c', '2'])"
        self.start("-c", worker)
        app = self.enterContext(celery_app(url(0)))
        squares = [app.signature("square", (number,)) for number in range(5)]
        self.assertEqual(squares[3].delay().get(120), 9)
        self.assertEqual(chord(squares)(app.signature("total")).get(120), 30)

    def test_rq(self):
        from rq import Queue

        self.start("-m", "rq.cli", "worker", "--url", url(1))
        queue = Queue(connection=self.enterContext(redis.from_url(url(2))))
        first = queue.enqueue("operator.add", 1, 2)
        second = queue.enqueue("operator.truediv", 1, 0, depends_on=first)
        self.assertEqual(first.latest_result(timeout=120).return_value, 3)
        self.assertIn("ZeroDivisionError", second.latest_result(timeout=120).exc_string)

    def test_every_strategy_of_limits(self):
        from limits import parse, storage, strategies

        limit = parse("3/day")
        stores = [storage.storage_from_string(url(node)) for node in range(3)]
        for name, strategy in strategies.STRATEGIES.items():
            with self.subTest(name):
                limiters = [strategy(store) for store in stores]
                hits = [limiter.hit(limit, name) for limiter in limiters * 2]
                self.assertEqual(hits, [True] * 3 + [False] * 3)
                self.assertEqual(limiters[0].get_window_stats(limit, name).remaining, 0)
                limiters[1].clear(limit, name)
                self.assertTrue(limiters[2].hit(limit, name))

    def test_bullmq_and_the_adapter_of_socket_io(self):
        output = run(
            tool("node"),
            str(HERE / "queues.cjs"),
            *(str(node.resp_port) for node in NODES),
            NODE_PATH=str(TARGET / "npm" / "node_modules"),
        )
        self.assertEqual(output, "done\n")
