"""The dashboard, the metrics and the OpenAPI file, as the usual tools see them."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
import urllib.error
from pathlib import Path
from urllib.parse import quote

from nodes import BINARY, SECRET, cluster, tool
from playwright.sync_api import expect, sync_playwright

CONFIG = Path(__file__).parents[2] / "config"
HOOKS = Path(__file__).with_name("schemathesis_hooks.py")
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
]


class Operations(unittest.TestCase):
    def succeeds(self, *command, **options):
        done = subprocess.run(
            command, capture_output=True, check=False, timeout=600, **options
        )
        self.assertEqual(done.returncode, 0, (done.stdout + done.stderr).decode())

    def test_the_dashboard(self):
        nodes = self.enterContext(cluster(3))
        path = f"/v1/kv/default/{quote(MARKUP)}"
        with self.assertRaises(urllib.error.HTTPError) as absent:
            nodes[0].fetch(path)
        context = absent.exception.headers["Ringkv-Context"]
        for value in (MARKUP, "plain"):
            nodes[0].fetch(path, "PUT", value.encode(), Ringkv_Context=context)

        browser = self.enterContext(sync_playwright()).chromium.launch(
            executable_path=tool("chromium"), args=QUIET
        )
        page, mishaps, origin = browser.new_page(), [], f"http://{nodes[0].http}/"
        page.on("pageerror", lambda error: mishaps.append(error))
        page.on(
            "request",
            lambda request: (
                request.url.startswith(origin) or mishaps.append(request.url)
            ),
        )
        expect.set_options(timeout=60_000)
        page.goto(origin)
        expect(page.locator("#state")).to_have_text("healthy")
        expect(page.locator("#nodes")).to_contain_text("n2")

        page.locator("#keys").get_by_text(MARKUP).click()
        siblings = page.locator(".sibling")
        expect(siblings).to_have_count(2)
        self.assertEqual(page.locator("img").count(), 0)
        siblings.filter(has_text=MARKUP).get_by_text("Keep this").click()
        expect(siblings).to_have_count(0)
        self.assertEqual(nodes[1].fetch(path), MARKUP.encode())

        nodes[2].kill()
        expect(page.locator("#nodes tr", has_text="n2")).to_contain_text("down")
        expect(page.locator("#state")).to_have_text("1 down")
        self.assertEqual(mishaps, [])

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
        metrics = node.fetch("/metrics")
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
