"""The metrics and the OpenAPI file, as the usual tools see them."""

import os
import re
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.error
from pathlib import Path

from nodes import BINARY, SECRET, cluster, serve, tool

CONFIG = Path(__file__).parents[2] / "config"
HOOKS = Path(__file__).with_name("schemathesis_hooks.py")
MARKUP = "<img src=x onerror=alert(1)>"


class Operations(unittest.TestCase):
    def succeeds(self, *command, **options):
        done = subprocess.run(
            command, capture_output=True, check=False, timeout=600, **options
        )
        self.assertEqual(done.returncode, 0, (done.stdout + done.stderr).decode())

    def test_markup_cannot_name_a_node_or_a_zone(self):
        for flag in ("--name", "--zone"):
            home = self.enterContext(tempfile.TemporaryDirectory())
            done = subprocess.run(
                [BINARY, "serve", flag, MARKUP],
                capture_output=True,
                check=False,
                timeout=30,
                cwd=home,
            )
            self.assertEqual(done.returncode, 2, done.stderr)

    def test_promtool_accepts_the_metrics_and_the_rules(self):
        node, _ = self.enterContext(cluster(2))
        node.fetch("/v1/kv/default/k", "PUT", b"v")
        with self.assertRaises(urllib.error.HTTPError):
            node.fetch("/v1/kv/nowhere/k")
        self.enterContext(serve("far", "--join", node.quic, "--region", "us"))
        deadline = time.monotonic() + 60
        while b'region="us"' not in (metrics := node.fetch("/metrics")):
            self.assertLess(time.monotonic(), deadline, "the far node never joined")
            time.sleep(0.1)
        self.succeeds(tool("promtool"), "check", "metrics", input=metrics)
        self.succeeds(tool("promtool"), "check", "rules", CONFIG / "alerts.yml")
        for name in re.findall(r"ringkv_\w+", (CONFIG / "alerts.yml").read_text()):
            self.assertIn(f"\n{name}", metrics.decode())

    def test_schemathesis_finds_nothing(self):
        (node,) = self.enterContext(cluster(1))
        checks = "not_a_server_error,status_code_conformance,content_type_conformance"
        checks += ",response_headers_conformance,response_schema_conformance"
        self.succeeds(
            *(
                Path(sys.executable).with_name("schemathesis"),
                "run",
                f"http://{node.http}/openapi.json",
            ),
            *(
                "--checks",
                checks,
                "--seed",
                "1",
                "--max-examples",
                "20",
                "--phases",
                "coverage,fuzzing",
            ),
            *("--header", f"Authorization: Bearer {SECRET}"),
            # A join would make the node dial whatever address was drawn.
            *("--exclude-path-regex", "^/v1/cluster/"),
            cwd=self.enterContext(tempfile.TemporaryDirectory()),
            env={
                **os.environ,
                "NO_PROXY": "127.0.0.1",
                "SCHEMATHESIS_HOOKS": str(HOOKS),
            },
        )
