"""Opens a QUIC connection to a node."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

P = TypeVar("P", bound=QuicConnectionProtocol)


@asynccontextmanager
async def dial(
    address: str, ca_file: Path, alpn: str, protocol: Callable[[QuicConnection], P]
) -> AsyncIterator[P]:
    # aioquic's own `connect` needs IPv6, which many containers lack.
    host, port = address.rsplit(":", 1)
    settings = QuicConfiguration(alpn_protocols=[alpn], server_name="ringkv")
    settings.load_verify_locations(str(ca_file))
    transport, client = await asyncio.get_running_loop().create_datagram_endpoint(
        lambda: protocol(QuicConnection(configuration=settings)),
        local_addr=("0.0.0.0", 0),
    )
    try:
        client.connect((host, int(port)))
        await asyncio.wait_for(client.wait_connected(), 30)
        yield client
    finally:
        client.close()
        transport.close()
