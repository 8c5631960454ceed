"""The secret and the TLS certificate change together, while clients write over new connections."""

import json
import signal
import subprocess
import tempfile
import threading
import time
import unittest
from pathlib import Path

import redis
from nodes import BINARY, SECRET, serve


def make_certificate(home, name):
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        *files,
    ]
    subprocess.run(command, cwd=home, check=True, capture_output=True)
    return (home / f"{name}.pem").read_text()


class Rotation(unittest.TestCase):
    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        both = make_certificate(self.home, "served") + make_certificate(
            self.home, "next"
        )
        (self.home / "both.pem").write_text(both)
        tls = [
            f"--tls-cert={self.home}/served.pem",
            f"--tls-key={self.home}/served.key",
        ]
        first = self.enterContext(serve("n0", "--partitions", "8", *tls))
        others = [
            self.enterContext(serve(name, "--join", first.quic, *tls))
            for name in ("n1", "n2")
        ]
        self.nodes = [first, *others]
        self.wait_for(
            lambda: (
                (it := json.loads(self.cli("status", "--json")))["settled"]
                and len(it["nodes"]) == 3
            )
        )

    def cli(self, *arguments):
        where = [
            "--url",
            f"https://{self.nodes[0].http}",
            "--ca-file",
            "both.pem",
            "--token",
            SECRET,
        ]
        return subprocess.check_output(
            [BINARY, *arguments, *where],
            cwd=self.home,
            text=True,
            stderr=subprocess.DEVNULL,
        )

    def connect(self, node, token, trusted="both.pem"):
        options = {"ssl": True, "ssl_ca_certs": str(self.home / trusted), "retry": None}
        return redis.Redis("127.0.0.1", node.resp_port, password=token, **options)

    def wait_for(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)

    def test_no_request_fails(self):
        token = self.cli("token", "create", "app").strip()
        counts, failures, stop = [], [], threading.Event()

        def count():
            while not stop.is_set():
                try:
                    with self.connect(self.nodes[len(counts) % 3], token) as client:
                        counts.append(client.incr("count"))
                except redis.RedisError as error:
                    failures.append(error)

        def advance():
            goal = len(counts) + 20
            self.wait_for(lambda: len(counts) >= goal or failures)

        def has_next_certificate(node):
            try:
                with self.connect(node, token, "next.pem") as client:
                    return client.ping()
            except redis.ConnectionError:
                return False

        writer = threading.Thread(target=count)
        writer.start()
        try:
            advance()
            for ending in "pem", "key":
                (self.home / f"served.{ending}").write_text(
                    (self.home / f"next.{ending}").read_text()
                )
            for node in self.nodes:
                node.process.send_signal(signal.SIGHUP)
            (self.home / "secret").write_text("the next secret for the interop tests")
            self.cli("secret", "rotate", "--new-secret-file", "secret")
            self.wait_for(lambda: all(map(has_next_certificate, self.nodes)))
            advance()
        finally:
            stop.set()
            writer.join()

        self.assertEqual((failures, counts), ([], list(range(1, len(counts) + 1))))
        for node in self.nodes:
            with (
                self.assertRaises(redis.AuthenticationError),
                self.connect(node, SECRET) as client,
            ):
                client.ping()
