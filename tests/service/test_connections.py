import asyncio
import json
import socket
import threading
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection

import pytest
import uvicorn

from service.connections import TimedProtocol
from tests.processes import Service, eventually

TIMEOUT = 0.3


async def app(scope, receive, send):
    while (await receive()).get("more_body") and scope["path"] != "/early":
        pass
    if scope["path"] == "/slow":
        await asyncio.sleep(3 * TIMEOUT)
    body = b"x" * 2**25 if scope["path"] == "/large" else b"done"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})


@pytest.fixture(scope="module")
def server():
    protocol = partial(TimedProtocol, timeout=TIMEOUT)
    server = uvicorn.Server(uvicorn.Config(app, port=0, http=protocol, lifespan="off", log_config=None))
    thread = threading.Thread(target=server.run)
    thread.start()
    eventually(lambda: server.started)
    yield server
    server.should_exit = True
    thread.join()


@pytest.fixture
def client(server):
    with closing(socket.create_connection(server.servers[0].sockets[0].getsockname(), timeout=30)) as connection:
        yield connection


def until_closed(client):
    return b"".join(iter(partial(client.recv, 65536), b""))


@pytest.mark.parametrize(
    "sent", [b"GET / HT", b"GET / HTTP/1.1\r\nHost: a\r\n", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf"]
)
def test_a_request_that_stalls_gets_a_408(client, sent):
    client.sendall(sent)
    head, _, body = until_closed(client).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 408 ")
    assert "NASA_CLIENT_TIMEOUT_SECONDS" in json.loads(body)["error"]["message"]


def test_a_connection_that_never_sends_is_closed(client):
    assert until_closed(client) == b""


@pytest.mark.parametrize(("path", "afterwards"), [(b"/", b"\r\n"), (b"/early", b"rest")])
def test_bytes_after_the_reply_do_not_keep_a_connection_open(client, path, afterwards):
    client.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\nhalf" % (path, 4 if path == b"/" else 8))
    received = b""
    while not received.endswith(b"done"):
        received += client.recv(65536)
    client.sendall(afterwards)
    assert until_closed(client) == b""


def test_a_trickle_is_timed_out(client):
    client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 1000\r\n\r\n")
    client.settimeout(TIMEOUT / 6)
    for _ in range(999):
        try:
            reply = client.recv(65536)
            break
        except TimeoutError:
            client.sendall(b"x")
    assert reply.startswith(b"HTTP/1.1 408 ")


def test_a_long_upload_and_a_slow_answer_are_not_timed_out(client):
    client.sendall(b"POST /slow HTTP/1.1\r\nConnection: close\r\nContent-Length: 40000\r\n\r\n")
    for _ in range(40):
        client.sendall(b"x" * 1000)
        time.sleep(TIMEOUT / 20)
    assert until_closed(client).endswith(b"done")


def test_a_client_that_stops_reading_is_dropped(client, server):
    client.sendall(b"GET /large HTTP/1.1\r\n\r\n")
    assert client.recv(12) == b"HTTP/1.1 200"
    eventually(lambda: not server.server_state.connections, 20)


def test_endless_headers_are_refused(client):
    client.sendall(b"GET / HTTP/1.1\r\nLong: ")
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(2000):
            client.sendall(b"x" * 65536)


def test_an_idle_connection_stays_open_for_longer_than_httpx_would_reuse_it(tmp_path):
    with Service(tmp_path) as service, closing(HTTPConnection(service.ready().url.removeprefix("http://"))) as client:
        for pause in (0, 5.5):
            time.sleep(pause)
            client.request("GET", "/health")
            assert json.load(client.getresponse())
