"""The QUIC port, as a QUIC stack other than quinn sees it."""

import asyncio
import json
import random
import unittest
from typing import Any

import native
from dial import dial
from http3 import Http3
from native import Native, RingkvError
from nodes import Node, cluster, serve

LARGE = random.Random(1).randbytes(3 << 20)
NODES: list[Node] = []


def setUpModule() -> None:
    # More nodes than replicas, so that not every node is a home.
    NODES.extend(unittest.enterModuleContext(cluster(4)))


def values(read: Any) -> list[bytes]:
    return sorted(entry["value"]["bytes"] for entry in read["entries"])


class Case(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)
        address, ca_file = NODES[0].quic, NODES[0].ca_file
        self.kv = await self.enterAsyncContext(native.connect(address, ca_file))
        self.h3 = await self.enterAsyncContext(dial(address, ca_file, "h3", Http3))


class NativeApi(Case):
    async def test_put_get_delete(self) -> None:
        key = b"\xff\x00 any bytes"
        written = await self.kv.put(
            key, b"\x80", w="all", timeout={"secs": 30, "nanos": 0}
        )
        read = await self.kv.get(key, r={"count": 1}, sloppy=False)
        value = {"bytes": b"\x80", "content_type": None}
        self.assertEqual(read["entries"], [{"value": value, "etag": written["etag"]}])
        self.assertIsNone((await self.kv.delete(key, read["context"]))["etag"])
        self.assertEqual(values(await self.kv.get(key, r="majority")), [])

    async def test_siblings_are_merged_by_their_context(self) -> None:
        absent = (await self.kv.get(b"cart"))["context"]
        await self.kv.put(b"cart", b"milk", absent)
        await self.kv.put(b"cart", b"eggs", absent)
        both = await self.kv.get(b"cart")
        self.assertEqual(values(both), [b"eggs", b"milk"])
        await self.kv.put(b"cart", b"eggs, milk", both["context"])
        self.assertEqual(values(await self.kv.get(b"cart")), [b"eggs, milk"])

    async def test_large_and_small_requests_at_once(self) -> None:
        pairs = {b"many%d" % i: b"%d" % i for i in range(100)} | {b"large": LARGE}
        await asyncio.gather(*(self.kv.put(*pair) for pair in pairs.items()))
        reads = await asyncio.gather(*(self.kv.get(key) for key in pairs))
        self.assertTrue(
            [values(read) for read in reads] == [[v] for v in pairs.values()]
        )

    async def test_the_topology_leads_to_the_homes(self) -> None:
        topology = (await self.kv.call("topology"))["topology"]
        address = {node.name: node.quic for node in NODES}
        for key in (b"k%d" % i for i in range(40)):
            replicas = (await self.kv.about(key, "locate"))["location"]["replicas"]
            expected = [address[replica["name"]] for replica in replicas]
            self.assertCountEqual(native.homes(topology, "default", key), expected)

    async def test_requests_about_the_cluster(self) -> None:
        status = (await self.kv.call("status"))["status"]
        self.assertEqual(
            [node["name"] for node in status["nodes"]], [n.name for n in NODES]
        )
        check = (await self.kv.call({"check": {"name": "n1"}}))["check"]
        self.assertEqual(check["safe"], not check["reasons"])
        leave = {"change": {"leave": {"name": "n3"}}, "dry_run": True}
        plan = (await self.kv.call({"change": leave}))["plan"]
        self.assertGreater(plan["moved_copies"], 0)

    async def test_a_bad_request_gets_an_error_and_the_connection_goes_on(self) -> None:
        elsewhere = {"key": {"namespace": "nowhere", "key": b"k", "op": "get"}}
        for code, request in [
            ("bad_request", self.kv.send(b"")),
            ("bad_request", self.kv.send(b"\xc1 is not MessagePack")),
            ("bad_request", self.kv.call("dance")),
            ("bad_request", self.kv.put(b"bad", b"v", colour="red")),
            ("bad_context", self.kv.put(b"bad", b"v", "not a context")),
            ("bad_quorum", self.kv.put(b"bad", b"v", w={"count": 4})),
            ("too_large", self.kv.put(b"k" * 8193, b"v")),
            ("unknown_namespace", self.kv.call(elsewhere)),
        ]:
            with self.assertRaises(RingkvError) as failure:
                await request
            self.assertEqual(
                (failure.exception.code, failure.exception.applied), (code, "no")
            )
        self.assertEqual(values(await self.kv.get(b"bad")), [])

    async def test_a_frame_over_the_limit_ends_the_connection(self) -> None:
        with self.assertRaisesRegex(ConnectionError, "over the limit"):
            await self.kv.send(b"", length=(17 << 20) + 1)

    async def test_the_first_frame_must_be_a_login(self) -> None:
        async with dial(NODES[1].quic, NODES[0].ca_file, "ringkv/1", Native) as client:
            with self.assertRaisesRegex(RingkvError, "must be a login"):
                await client.call("status")

    async def test_another_cluster_is_not_trusted(self) -> None:
        other = self.enterContext(
            serve("other", secret="the secret of some other cluster")
        )
        with (
            self.assertLogs("quic", "WARNING") as log,
            self.assertRaises(ConnectionError),
        ):
            await self.enterAsyncContext(native.connect(other.quic, NODES[0].ca_file))
        self.assertIn("certificate", log.output[0])


class Http3Api(Case):
    async def test_put_get_head_delete(self) -> None:
        path = "/v1/kv/default/a%2Fb"
        put = await self.h3.request("PUT", path, [b"one"], {"content-type": "text/x"})
        self.assertEqual(put.status, 204)
        got = await self.h3.request("GET", path)
        self.assertEqual((got.status, got.body), (200, b"one"))
        self.assertEqual(got.headers["content-type"], "text/x")
        self.assertEqual(got.headers["etag"], put.headers["etag"])
        head = await self.h3.request("HEAD", path)
        self.assertEqual((head.status, head.body), (200, b""))
        self.assertEqual(head.headers["content-length"], "3")

        self.assertEqual(NODES[1].fetch(path), b"one")
        seen = {"ringkv-context": (await self.kv.get(b"a/b"))["context"]}
        self.assertEqual((await self.h3.request("DELETE", path, [], seen)).status, 204)
        gone = await self.h3.request("GET", path)
        self.assertEqual(
            (gone.status, json.loads(gone.body)["code"]), (404, "key_not_found")
        )

    async def test_large_and_small_requests_at_once(self) -> None:
        pairs = {f"/v1/kv/default/h{i}": b"%d" % i for i in range(100)}
        pairs["/v1/kv/default/" + "%FF" * 8192] = LARGE
        await asyncio.gather(
            *(self.h3.request("PUT", p, [v]) for p, v in pairs.items())
        )
        got = await asyncio.gather(*(self.h3.request("GET", path) for path in pairs))
        self.assertTrue(
            [bytes(response.body) for response in got] == list(pairs.values())
        )

    async def test_the_routes_about_the_cluster(self) -> None:
        self.assertEqual((await self.h3.request("GET", "/healthz")).status, 200)
        status = await self.h3.request("GET", "/v1/cluster")
        self.assertEqual(json.loads(status.body)["node"], "n0")

    async def test_an_empty_frame_does_not_end_the_body(self) -> None:
        await self.h3.request(
            "PUT", "/v1/kv/default/gap", [b"", b"two ", b"", b"parts"]
        )
        self.assertEqual(values(await self.kv.get(b"gap")), [b"two parts"])

    async def test_half_a_body_is_not_stored(self) -> None:
        path = "/v1/kv/default/half"
        # A DATA frame that announces 8 bytes, and has 4.
        cut = await self.h3.request("PUT", path, raw_tail=b"\x00\x08half")
        short = await self.h3.request("PUT", path, [b"half"], {"content-length": "8"})
        self.assertEqual((cut.status, short.status), (400, 400))
        self.assertEqual(values(await self.kv.get(b"half")), [])
