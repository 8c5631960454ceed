"""A small client of the native API. It needs nothing but what docs/quic-api.md says."""

import asyncio
import itertools
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgpack
import xxhash
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.quic import events
from aioquic.quic.connection import QuicConnection
from dial import dial

HEADER = struct.Struct(">IQ")
SMALL = 64 * 1024


class RingkvError(Exception):
    def __init__(self, error: dict[str, str]) -> None:
        super().__init__(error["detail"])
        self.code, self.applied = error["code"], error["applied"]


class Native(QuicConnectionProtocol):
    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic)
        self.ids = itertools.count(1)
        self.open: dict[int, asyncio.Future[Any]] = {}
        self.unread: dict[int, bytearray] = {}
        self.main = quic.get_next_available_stream_id()

    async def call(self, request: object) -> Any:
        body = msgpack.packb(request)
        assert body is not None
        return await self.send(body)

    async def send(self, body: bytes, length: int | None = None) -> Any:
        """Sends one frame. A test may have its header claim a wrong `length`."""
        frame_id = next(self.ids)
        reply = self.open[frame_id] = asyncio.get_running_loop().create_future()
        frame = HEADER.pack(len(body) if length is None else length, frame_id) + body
        if len(frame) <= SMALL:
            self._quic.send_stream_data(self.main, frame)
        else:
            stream = self._quic.get_next_available_stream_id(is_unidirectional=True)
            self._quic.send_stream_data(stream, frame, end_stream=True)
        self.transmit()
        outcome = await asyncio.wait_for(asyncio.shield(reply), 60)
        if "error" in outcome:
            raise RingkvError(outcome["error"])
        return outcome["ok"]

    def quic_event_received(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.StreamDataReceived):
            unread = self.unread.setdefault(event.stream_id, bytearray())
            unread += event.data
            while len(unread) >= HEADER.size:
                length, frame_id = HEADER.unpack_from(unread)
                end = HEADER.size + length
                if len(unread) < end:
                    break
                outcome = msgpack.unpackb(unread[HEADER.size : end])
                self.open.pop(frame_id).set_result(outcome)
                del unread[:end]
            if event.end_stream:
                del self.unread[event.stream_id]
        elif isinstance(event, events.ConnectionTerminated):
            while self.open:
                _, reply = self.open.popitem()
                reply.set_exception(ConnectionError(event.reason_phrase))

    async def about(self, key: bytes, op: object, **options: object) -> Any:
        request = {"namespace": "default", "key": key, "op": op, "options": options}
        return await self.call({"key": request})

    async def get(self, key: bytes, **options: object) -> Any:
        return (await self.about(key, "get", **options))["read"]

    async def put(
        self, key: bytes, value: bytes, context: str | None = None, **options: object
    ) -> Any:
        op = {"put": {"value": {"bytes": value}, "context": context}}
        return (await self.about(key, op, **options))["written"]

    async def delete(self, key: bytes, context: str | None = None) -> Any:
        return (await self.about(key, {"delete": {"context": context}}))["written"]


@asynccontextmanager
async def connect(
    address: str, ca_file: Path, token: str | None = None
) -> AsyncIterator[Native]:
    async with dial(address, ca_file, "ringkv/1", Native) as client:
        await client.call({"token": token})
        yield client


def homes(topology: Any, namespace: str, key: bytes) -> list[str]:
    """The addresses of the key's home replicas."""
    seed, n = next((i, n) for name, i, n in topology["namespaces"] if name == namespace)
    preference = topology["preference"]
    partition = xxhash.xxh3_64_intdigest(key, seed) * len(preference) >> 64
    return [topology["addresses"][index] for index in preference[partition][:n]]
