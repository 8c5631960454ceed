"""One table of requests over HTTP/1.1, HTTP/2 and HTTP/3, with and without TLS."""

import json
import socket
import ssl
import subprocess
import tempfile
import unittest
from pathlib import Path

import httpx
from dial import dial
from http3 import Http3
from nodes import serve

LARGE = bytes(range(256)) * 4096
VALUE = "/v1/kv/default/v"
# Each is the method, the path, the headers, the body and the status. ETAG stands for the latest.
TABLE = [
    ("GET", VALUE, {}, b"", 404),
    ("HEAD", VALUE, {}, b"", 404),
    ("GET", VALUE, {"if-match": "*"}, b"", 404),
    ("PUT", VALUE, {"content-type": "text/plain"}, b"hello", 204),
    ("GET", VALUE, {}, b"", 200),
    ("HEAD", VALUE, {}, b"", 200),
    ("GET", VALUE, {"range": "bytes=1-2"}, b"", 206),
    ("HEAD", VALUE, {"range": "bytes=9-"}, b"", 416),
    ("GET", VALUE, {"if-none-match": "ETAG"}, b"", 304),
    ("HEAD", VALUE, {"if-none-match": "ETAG"}, b"", 304),
    ("GET", VALUE, {"if-match": '"other", ETAG'}, b"", 200),
    ("HEAD", VALUE, {"if-match": "*"}, b"", 200),
    ("GET", VALUE, {"if-match": '"other"'}, b"", 412),
    ("GET", VALUE, {"if-match": "W/ETAG"}, b"", 412),
    ("GET", VALUE, {"if-match": '"other"', "if-none-match": "ETAG"}, b"", 412),
    ("PUT", VALUE, {"if-none-match": "*"}, b"again", 412),
    ("PUT", VALUE, {"content-encoding": "gzip"}, b"packed", 400),
    ("PUT", VALUE, {}, b"", 204),
    ("HEAD", VALUE, {}, b"", 200),
    ("PUT", VALUE, {}, LARGE, 204),
    ("GET", VALUE, {}, b"", 200),
    ("HEAD", VALUE, {}, b"", 200),
    ("HEAD", "/v1/kv/default", {}, b"", 200),
    ("GET", "/v1/kv/default", {"if-match": '"other"'}, b"", 412),
    ("GET", VALUE + "?unknown=1", {}, b"", 400),
    ("HEAD", "/nowhere", {}, b"", 404),
    ("OPTIONS", VALUE, {}, b"", 405),
    ("GET", VALUE, {"authorization": "Bearer wrong"}, b"", 401),
    ("HEAD", "/", {}, b"", 200),
    ("HEAD", "/healthz", {}, b"", 200),
    ("DELETE", VALUE, {}, b"", 204),
]
# Their values differ from one round to the next.
VARYING = {"date", "etag", "ringkv-context"}


async def play(send):
    """`send` gives the status, the headers and the body."""
    etag, seen = "", []
    for method, path, headers, body, _ in TABLE:
        filled = {name: value.replace("ETAG", etag) for name, value in headers.items()}
        status, got, content = await send(method, path, filled, body)
        etag = got.get("etag", etag)
        shown = {name: name in VARYING or value for name, value in got.items()}
        shown.pop(":status", None)
        seen.append((status, shown, content))
    return seen


class Versions(unittest.IsolatedAsyncioTestCase):
    def serve_with_tls(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
        )
        command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=home, check=True, capture_output=True)
        flags = "--tls-cert", str(home / "cert.pem"), "--tls-key", str(home / "key.pem")
        trust = ssl.create_default_context(cafile=home / "cert.pem")
        return self.enterContext(serve("n0", *flags)), trust

    async def over_tcp(self, url, version, trust=False):
        is_second = version == "HTTP/2"
        client = httpx.AsyncClient(
            http1=not is_second,
            http2=is_second,
            verify=trust,
            trust_env=False,
            timeout=60,
        )

        async def send(method, path, headers, body):
            got = await client.request(
                method, url + path, headers=headers, content=body
            )
            self.assertEqual(got.http_version, version)
            return got.status_code, dict(got.headers), got.content

        async with client:
            return await play(send)

    async def over_quic(self, node):
        async with dial(node.quic, node.ca_file, "h3", Http3) as client:

            async def send(method, path, headers, body):
                got = await client.request(method, path, [body], headers)
                return got.status, got.headers, bytes(got.body)

            return await play(send)

    async def test_every_version_answers_alike(self):
        plain = self.enterContext(serve("n0"))
        secured, trust = self.serve_with_tls()
        first = await self.over_tcp(f"http://{plain.http}", "HTTP/1.1")
        for (method, path, headers, _, wanted), (status, got, body) in zip(
            TABLE, first
        ):
            self.assertEqual(status, wanted, (method, path, headers))
            self.assertFalse(method == "HEAD" and body)
            if method in ("GET", "HEAD"):
                self.assertIn(got["cache-control"], ("no-cache", "no-store"))
        self.assertEqual(first[5][1], first[4][1])

        others = {
            "2": await self.over_tcp(f"http://{plain.http}", "HTTP/2"),
            "3": await self.over_quic(plain),
            "1.1 in TLS": await self.over_tcp(
                f"https://{secured.http}", "HTTP/1.1", trust
            ),
            "2 in TLS": await self.over_tcp(f"https://{secured.http}", "HTTP/2", trust),
        }
        for version, seen in others.items():
            for row, expected, got in zip(TABLE, first, seen, strict=True):
                with self.subTest(version=version, request=row[:3]):
                    self.assertEqual(got[:2], expected[:2])
                    self.assertTrue(got[2] == expected[2])

    def test_a_transfer_coding_other_than_chunked_stores_nothing(self):
        node = self.enterContext(serve("n0"))
        host, port = node.http.split(":")
        with socket.create_connection((host, int(port)), 60) as stream:
            head = f"PUT {VALUE} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: gzip, chunked"
            stream.sendall(f"{head}\r\n\r\n2\r\ngz\r\n0\r\n\r\n".encode())
            self.assertEqual(stream.recv(12), b"HTTP/1.1 501")
        self.assertEqual(json.loads(node.fetch("/v1/kv/default"))["items"], [])

    def test_openapi_gives_a_generator_what_it_needs(self):
        paths = json.loads(self.enterContext(serve("n0")).fetch("/openapi.json"))[
            "paths"
        ]
        names = [it["operationId"] for path in paths.values() for it in path.values()]
        self.assertEqual(len(names), len(set(names)))
        value = paths["/v1/kv/{namespace}/{key}"]
        for method, status in (
            ("get", "200"),
            ("get", "300"),
            ("head", "4XX"),
            ("put", "204"),
        ):
            self.assertEqual(value[method]["operationId"], f"{method}_kv_key")
            self.assertIn(
                "Ringkv-Context", value[method]["responses"][status]["headers"]
            )
