"""Bare HTTP on loopback, which costs the shared cores far less than an HTTP client does."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import closing

CLIENTS = 32


async def request(port: int, line: str, body: bytes = b"", key: str = "none") -> tuple[int, bytes]:
    """Send one request on a new connection, and return the status and the body of its reply."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\nContent-Type: application/json\r\n"
    writer.write(f"{head}Authorization: Bearer {key}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
    with closing(writer):
        reply = await reader.read()
    return int(reply.split(maxsplit=2)[1]), reply.partition(b"\r\n\r\n")[2]


async def post_all(port: int, path: str, bodies: Sequence[dict], clients: int) -> list[dict]:
    """Post all bodies, with at most `clients` requests in flight, and return the replies in order."""
    slots = asyncio.Semaphore(clients)

    async def post(body: dict) -> dict:
        async with slots:
            status, reply = await request(port, f"POST {path}", json.dumps(body).encode())
        assert status == 200, reply
        return json.loads(reply)

    return await asyncio.gather(*map(post, bodies))
