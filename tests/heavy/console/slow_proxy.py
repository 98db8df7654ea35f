"""A load balancer on loopback that delays everything, and gives each connection to the next replica."""

import itertools
import socket
import threading
import time
from collections import Counter
from contextlib import suppress


class SlowProxy:
    def __init__(self, ports, delay):
        self.connections = Counter()
        self._ports, self._delay = itertools.cycle(ports), delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        port = next(self._ports)
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as replica:
            self.connections[port] += 1
            threading.Thread(target=self._pump, args=(client, replica), daemon=True).start()
            self._pump(replica, client)

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                time.sleep(self._delay)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
