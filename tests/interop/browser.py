"""Chromium, and two kinds of user of the dashboard."""

import http.client
import json
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from typing import Any

from nodes import SECRET, Node, tool
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

# A browser grants pages on loopback more than others, so the tests also use this name.
REMOTE_NAME = "ringkv.test"
MOST_TABS = 300


@contextmanager
def chromium() -> Iterator[Browser]:
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {REMOTE_NAME} 127.0.0.1",
    ]
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags)


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Site:
    """A node's HTTP listener, as a test reaches it beside the browser."""

    node: Node
    name: str = "127.0.0.1"
    trust: ssl.SSLContext | None = None

    @property
    def port(self) -> int:
        return int(self.node.http.rpartition(":")[2])

    @property
    def url(self) -> str:
        return f"{'https' if self.trust else 'http'}://{self.name}:{self.port}/"

    def ask(self, method: str, path: str, body: object = b"", **headers: str) -> Answer:
        """A request with the cluster secret. A body that is not bytes is sent as JSON."""
        connection = (
            http.client.HTTPSConnection(
                "127.0.0.1", self.port, timeout=30, context=self.trust
            )
            if self.trust
            else http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        )
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        named["Authorization"] = f"Bearer {SECRET}"
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        with closing(connection):
            connection.request(method, f"/v1/{path}", payload, named)
            response = connection.getresponse()
            answer = Answer(response.status, response.headers, response.read())
        assert method == "GET" or answer.status < 300, answer
        return answer


class MouseUser:
    def __init__(self, page: Page) -> None:
        self.page = page

    def press(self, control: Locator) -> None:
        control.click()

    def press_twice(self, control: Locator) -> None:
        control.dblclick()

    def write(self, field: Locator, text: str) -> None:
        field.fill(text)

    def choose(self, select: Locator, option: str) -> None:
        select.select_option(option)


class KeyboardUser(MouseUser):
    """Reaches every control with Tab, and never points at one."""

    def reach(self, control: Locator) -> None:
        expect(control).to_be_visible()
        key_towards = """control => {
            const focused = document.activeElement;
            if (control === focused) return null;
            const isAhead = focused.compareDocumentPosition(control) & Node.DOCUMENT_POSITION_FOLLOWING;
            return isAhead ? "Tab" : "Shift+Tab";
        }"""
        for _ in range(MOST_TABS):
            key = control.evaluate(key_towards)
            if key is None:
                return
            self.page.keyboard.press(key)
        raise AssertionError(f"Tab does not reach {control}")

    def press(self, control: Locator) -> None:
        self.reach(control)
        self.page.keyboard.press("Enter")

    def press_twice(self, control: Locator) -> None:
        self.press(control)
        self.page.keyboard.press("Enter")

    def write(self, field: Locator, text: str) -> None:
        self.reach(field)
        self.page.keyboard.press("Control+A")
        self.page.keyboard.insert_text(text)

    def choose(self, select: Locator, option: str) -> None:
        self.reach(select)
        self.page.keyboard.type(option)
