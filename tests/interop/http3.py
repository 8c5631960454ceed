"""An HTTP/3 client on aioquic."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3.connection import H3Connection, H3Stream
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic import events
from aioquic.quic.connection import QuicConnection


@dataclass
class Response:
    ended: asyncio.Future[None]
    headers: dict[str, str] = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)

    @property
    def status(self) -> int:
        return int(self.headers[":status"])


class KnowsHead(H3Connection):
    """aioquic wants a body as long as Content-Length says, even in answer to a HEAD."""

    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic)
        self.heads: set[int] = set()

    def _check_content_length(self, stream: H3Stream) -> None:
        if stream.stream_id not in self.heads:
            super()._check_content_length(stream)


class Http3(QuicConnectionProtocol):
    def __init__(self, quic: QuicConnection) -> None:
        super().__init__(quic)
        self.http = KnowsHead(quic)
        self.open: dict[int, Response] = {}

    async def request(
        self,
        method: str,
        path: str,
        chunks: Sequence[bytes] = (),
        headers: dict[str, str] | None = None,
        raw_tail: bytes = b"",
    ) -> Response:
        """Each chunk is one DATA frame. `raw_tail` follows them, unframed."""
        stream = self._quic.get_next_available_stream_id()
        response = Response(asyncio.get_running_loop().create_future())
        self.open[stream] = response
        if method == "HEAD":
            self.http.heads.add(stream)
        head = {":method": method, ":scheme": "https", ":authority": "ringkv"}
        head |= {":path": path} | (headers or {})
        self.http.send_headers(
            stream, [(k.encode(), v.encode()) for k, v in head.items()]
        )
        for chunk in chunks:
            self.http.send_data(stream, chunk, end_stream=False)
        self._quic.send_stream_data(stream, raw_tail, end_stream=True)
        self.transmit()
        await asyncio.wait_for(response.ended, 60)
        return response

    def quic_event_received(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.ConnectionTerminated):
            while self.open:
                _, response = self.open.popitem()
                response.ended.set_exception(ConnectionError(event.reason_phrase))
        if isinstance(event, events.StreamReset) and event.stream_id in self.open:
            reset = ConnectionResetError(f"reset with {event.error_code:#x}")
            self.open.pop(event.stream_id).ended.set_exception(reset)
        for part in self.http.handle_event(event):
            if isinstance(part, HeadersReceived):
                headers = {k.decode(): v.decode() for k, v in part.headers}
                self.open[part.stream_id].headers |= headers
            elif isinstance(part, DataReceived):
                self.open[part.stream_id].body += part.data
            else:
                continue
            if part.stream_ended:
                self.open.pop(part.stream_id).ended.set_result(None)
