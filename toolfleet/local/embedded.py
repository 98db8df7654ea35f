"""The embedded server: fakeredis on a Unix socket."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer
from typing import Any

import redis
from fakeredis import FakeRedisConnection, FakeServer
from fakeredis._clients._tcp_server import encode_reply


class _Server(ThreadingUnixStreamServer):
    request_queue_size = 128
    daemon_threads = True
    block_on_close = False
    redis: FakeServer


class _Client(BaseRequestHandler):
    """fakeredis's own TCP server polls for pushes every 10 ms and drops large replies. This one blocks."""

    server: _Server

    def handle(self) -> None:
        connection: Any = FakeRedisConnection(server=self.server.redis, protocol=2, socket_timeout=None)
        fake = connection.get_socket()
        self._accept_flags(fake)
        threading.Thread(target=self._reply, args=[connection], daemon=True).start()
        with suppress(OSError, redis.RedisError):
            while data := self.request.recv(1 << 20):
                fake.sendall(data)
        fake.put_response(EOFError())

    def _reply(self, connection: Any) -> None:
        with suppress(OSError):
            while True:
                try:
                    reply = connection.read_response(push_request=True, disable_decoding=True)
                except redis.RedisError as error:
                    reply = error
                if isinstance(reply, EOFError):
                    break
                self.request.sendall(encode_reply(reply, 2))
        connection.disconnect()

    def _accept_flags(self, fake: Any) -> None:
        """fakeredis takes a script's `#!lua` line for code."""
        run, cache = fake.eval, self.server.redis.script_cache

        def run_without_flags(script: bytes, *args: Any) -> Any:
            cache[hashlib.sha1(script, usedforsecurity=False).hexdigest().encode()] = script
            return run(b"--" + script if script.startswith(b"#!") else script, *args)

        fake.eval = run_without_flags


@contextmanager
def embedded_server(socket: Path) -> Iterator[None]:
    with _Server(str(socket), _Client) as server:
        server.redis = FakeServer()
        threading.Thread(
            target=server.serve_forever, args=[0.05], name="toolfleet-server", daemon=True
        ).start()
        try:
            yield
        finally:
            server.shutdown()
