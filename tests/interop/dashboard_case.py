"""What the dashboard's tests share: one browser, one cluster, and the steps of a user."""

import ssl
import subprocess
import tempfile
import time
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import ClassVar

from browser import REMOTE_NAME, KeyboardUser, MouseUser, Site, chromium
from nodes import SECRET, cluster, serve
from playwright.sync_api import (
    Browser,
    BrowserContext,
    ConsoleMessage,
    Dialog,
    Locator,
    Request,
    Route,
    expect,
)

NAMESPACE_NUMBERS = count()


@dataclass
class Stage:
    browser: Browser
    local: Site
    # A member of the same cluster that listens on every address, with TLS.
    remote: Site
    tls_flags: list[str]


@contextmanager
def stage() -> Iterator[Stage]:
    with ExitStack() as running:
        home = Path(running.enter_context(tempfile.TemporaryDirectory()))
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
        command += " -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
        tls = ["--tls-cert", str(home / "cert.pem"), "--tls-key", str(home / "key.pem")]
        trust = ssl.create_default_context(cafile=home / "cert.pem")

        first, _ = running.enter_context(cluster(2))
        third = running.enter_context(
            serve("n2", "--join", first.quic, *tls, http="0.0.0.0:0")
        )
        sites = Site(first), Site(third, REMOTE_NAME, trust)
        browser = running.enter_context(chromium())
        for site in sites:
            wait_until_settled(site, 3)
        yield Stage(browser, *sites, tls)


def wait_until_settled(site: Site, size: int) -> None:
    deadline = time.monotonic() + 120
    while True:
        status = site.ask("GET", "cluster").json()
        if status["settled"] and len(status["nodes"]) == size:
            return
        assert time.monotonic() < deadline, f"never settled: {status}"
        time.sleep(0.05)


class DashboardCase(unittest.TestCase):
    """Each test has a namespace of its own, and fails on any error of a script or breach of the page's policy."""

    stage: ClassVar[Stage]
    # A phone with a keyboard, over TLS. Otherwise a desktop with a mouse, on loopback.
    is_remote: ClassVar[bool]
    context: ClassVar[BrowserContext]

    @classmethod
    def setUpClass(cls) -> None:
        width = 360 if cls.is_remote else 1280
        cls.context = cls.stage.browser.new_context(
            viewport={"width": width, "height": 800}, ignore_https_errors=True
        )
        cls.addClassCleanup(cls.context.close)

    def setUp(self) -> None:
        self.site = self.stage.remote if self.is_remote else self.stage.local
        self.namespace = f"space{next(NAMESPACE_NUMBERS)}"
        self.site.ask("PUT", f"namespaces/{self.namespace}")

        self.page = self.context.new_page()
        self.addCleanup(self.page.close)
        self.user = (KeyboardUser if self.is_remote else MouseUser)(self.page)
        self.detail = self.page.locator("#detail")
        self.mishaps: list[str] = []
        self.writes: list[Request] = []
        self.page.on("pageerror", lambda error: self.mishaps.append(str(error)))
        self.page.on("console", self.note_message)
        self.page.on("request", self.note_request)
        self.questions: list[str] = []
        self.accepts_questions = True
        self.page.on("dialog", self.answer)

    def tearDown(self) -> None:
        self.assertEqual(self.mishaps, [])
        self.assert_fits()

    def answer(self, dialog: Dialog) -> None:
        self.questions.append(dialog.message)
        if self.accepts_questions:
            dialog.accept()
        else:
            dialog.dismiss()

    def note_message(self, message: ConsoleMessage) -> None:
        if "Content Security Policy" in message.text:
            self.mishaps.append(message.text)

    def note_request(self, request: Request) -> None:
        if not request.url.startswith((self.site.url, "data:", "blob:")):
            self.mishaps.append(request.url)
        if request.method != "GET":
            self.writes.append(request)

    def assert_fits(self) -> None:
        overflow = "document.documentElement.scrollWidth - innerWidth"
        self.assertLessEqual(
            self.page.evaluate(overflow), 0, "the page scrolls sideways"
        )

    def visit(self, fragment: str) -> None:
        is_first = self.page.url == "about:blank"
        self.page.goto(f"{self.site.url}#/{fragment}")
        if is_first and self.is_remote:
            self.sign_in(SECRET)

    def sign_in(self, token: str) -> None:
        self.user.write(self.page.locator("#token"), token)
        self.page.keyboard.press("Enter")

    def open(self, key: str) -> None:
        """Follows a link to a key, or to `key/field`."""
        self.visit(f"keys/{self.namespace}/{key}")
        self.wait_for_key(key.replace("/", " / "))

    def wait_for_key(self, title: str) -> None:
        expect(self.detail.locator("h2")).to_have_text(title)
        expect(self.detail.locator("[aria-busy]")).to_have_count(0)
        self.assert_fits()

    def button(self, name: str, within: Locator | None = None) -> Locator:
        return (within or self.detail).get_by_role("button", name=name, exact=True)

    def press(self, name: str) -> None:
        self.user.press(self.button(name))

    def write(self, label: str, text: str) -> None:
        self.user.write(self.detail.get_by_label(label), text)

    def shows(self, text: str) -> None:
        expect(self.detail).to_contain_text(text)

    def commit(self, name: str) -> None:
        """Presses a button that writes, and waits until the key has been read again."""
        old_title = self.detail.locator("h2").element_handle()
        self.press(name)
        old_title.wait_for_element_state("hidden")
        self.shows("Done.")
        expect(self.detail.locator("[aria-busy]")).to_have_count(0)

    def hold(self, pattern: str) -> list[Route]:
        """Keeps the matching requests from the node until the test lets them go on."""
        held: list[Route] = []
        self.page.route(pattern, lambda route: held.append(route))
        return held

    def release(self, held: list[Route]) -> None:
        deadline = time.monotonic() + 30
        while not held:
            self.assertLess(time.monotonic(), deadline, "no request came")
            # Playwright hands over requests only while it is called.
            self.page.evaluate("0")
        for route in held:
            route.continue_()

    def path(self, key: str, route: str = "kv") -> str:
        return f"{route}/{self.namespace}/{key}"

    def put(self, key: str, value: bytes, content_type: str = "text/plain") -> None:
        self.site.ask("PUT", self.path(key), value, Content_Type=content_type)

    def stored(self, key: str, route: str = "kv") -> bytes:
        return self.site.ask("GET", self.path(key, route)).body

    def make_siblings(self, path: str, *versions: tuple[bytes, str]) -> None:
        context = self.site.ask("GET", path).headers["Ringkv-Context"]
        for value, content_type in versions:
            self.site.ask(
                "PUT", path, value, Content_Type=content_type, Ringkv_Context=context
            )
