"""The embedded server: fakeredis on a loopback port, behind a random password."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fakeredis import TcpFakeServer


@contextmanager
def embedded_server() -> Iterator[str]:
    server = TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    server.RequestHandlerClass = type(
        "Handler", (server.RequestHandlerClass,), {"disable_nagle_algorithm": True}
    )
    password = os.urandom(16).hex()
    server.fake_server.config[b"requirepass"] = password.encode()
    threading.Thread(target=server.serve_forever, args=[0.05], name="toolfleet-server", daemon=True).start()
    try:
        yield f"redis://:{password}@127.0.0.1:{server.server_address[1]}/0"
    finally:
        server.shutdown()
        server.server_close()
