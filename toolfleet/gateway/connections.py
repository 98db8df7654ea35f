"""Limits on what a client's connection may cost: its headers, its stalls, and the answers it leaves unread.

uvicorn has none of these, and they apply before any token is checked.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from toolfleet.gateway.problems import MEDIA_TYPE, Problem, Refusal
from toolfleet_broker.settings import Settings

_MOST_PIPELINED = 128
_LARGE_BYTES = 1 << 18
_LARGE_READS_AT_ONCE = 2
_ROOM_WAIT_SECONDS = 10
_STALL_SECONDS_WHEN_FULL = 1
_HEADER_PUNCTUATION = len(": \r\n")


class UnsentAnswers:
    """Counts the answers that wait in this replica's memory for their clients to read them."""

    def __init__(self, limit: int) -> None:
        self.sizes: dict[Connection, int] = {}
        self._limit = limit
        self._readers = asyncio.Semaphore(_LARGE_READS_AT_ONCE)

    @property
    def full(self) -> bool:
        return sum(self.sizes.values()) >= self._limit

    @asynccontextmanager
    async def room_for(self, size: int) -> AsyncIterator[None]:
        """Surrounds the reading of about `size` bytes from Redis. Large reads take turns, and need room."""
        if size < _LARGE_BYTES:
            yield
            return
        give_up = asyncio.get_running_loop().time() + _ROOM_WAIT_SECONDS
        async with self._readers:
            while self.full:
                if asyncio.get_running_loop().time() > give_up:
                    raise Refusal(503, "this replica is busy sending large answers; try again later")
                await asyncio.sleep(0.05)
            yield


class Connection(HttpToolsProtocol):
    def __init__(self, settings: Settings, unsent: UnsentAnswers, **uvicorn_arguments: Any) -> None:
        super().__init__(**uvicorn_arguments)
        self._settings = settings
        self._unsent = unsent
        self._expecting: Literal["request", "headers", "body", "close"] = "request"
        self._expecting_since = self._wrote_at = self.loop.time()
        self._header_bytes = 0
        """Received since the parser last got on with a request. It keeps them all, trailers too."""
        self._buffered = 0
        self._unanswered: list[RequestResponseCycle] = []
        self._refusal = Refusal(400, "this is not a valid HTTP request")

    def drop_if_stalled(self, short_of_memory: bool) -> None:
        """The server calls this on every connection, about twice a second."""
        now, timeout = self.loop.time(), self._settings.client_timeout
        buffered = self.transport.get_write_buffer_size()
        if not buffered or buffered != self._buffered:
            self._buffered, self._wrote_at = buffered, now
        if self.flow.read_paused:  # The delay is ours.
            self._expecting_since = now
        if now - self._wrote_at > (_STALL_SECONDS_WHEN_FULL if short_of_memory else timeout):
            self._drop()
        elif self._expecting == "request":
            # uvicorn times an idle connection only once it has had an answer.
            if self.cycle is None and now - self._expecting_since > self.timeout_keep_alive:
                self.transport.close()
        elif now - self._expecting_since > timeout:
            if self._expecting == "headers":
                self._refuse(Refusal(408, f"the request's headers took more than {timeout:g} s to arrive"))
            else:
                self._drop()

    def data_received(self, data: bytes) -> None:
        if self._expecting == "close":
            return
        if self._expecting == "request":
            self._expect("headers")
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > self._settings.max_header_bytes:
            self._refuse(self._too_large())

    def on_headers_complete(self) -> None:
        limit = self._settings.max_header_bytes
        # The bytes that were counted may include the start of the body.
        if self._header_bytes > limit and self._exact_header_bytes() > limit:
            self._refusal = self._too_large()
            raise self._refusal  # It stops the parser, and uvicorn then calls `send_400_response`.
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise self._refusal
        self._header_bytes = 0
        self._expect("body")
        super().on_headers_complete()
        self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not self.cycle.response_complete:  # A refused request's body earns it no more time.
            self._expecting_since = self.loop.time()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._expecting = "request"
        super().on_message_complete()

    def on_message_begin(self) -> None:
        if self._expecting == "request":  # It came in one packet with the end of the last.
            self._expect("headers")
        super().on_message_begin()

    def on_response_complete(self) -> None:
        del self._unanswered[0]
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(self._refusal)

    def pause_writing(self) -> None:
        # The transport keeps a whole answer until its last byte has gone.
        self._unsent.sizes[self] = self.transport.get_write_buffer_size()
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unsent.sizes.pop(self, None)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unsent.sizes.pop(self, None)
        self._abandon_requests()
        super().connection_lost(exc)

    def _drop(self) -> None:
        self._abandon_requests()
        self.transport.abort()

    def _abandon_requests(self) -> None:
        # uvicorn tells only the last pipelined request, and the first would write to a closed socket.
        for cycle in self._unanswered:
            cycle.disconnected = True
            cycle.message_event.set()

    def _expect(self, part: Literal["headers", "body", "close"]) -> None:
        self._expecting, self._expecting_since = part, self.loop.time()

    def _exact_header_bytes(self) -> int:
        return len(self.url) + sum(
            len(name) + len(value) + _HEADER_PUNCTUATION for name, value in self.headers
        )

    def _too_large(self) -> Refusal:
        limit = self._settings.max_header_bytes
        return Refusal(431, f"the request's line and headers are over the limit of {limit} bytes")

    def _refuse(self, refusal: Refusal) -> None:
        if self._expecting == "close":
            return
        self._expect("close")
        if self._unanswered or self.transport.is_closing():
            self._drop()  # An answer is under way, and a second would corrupt it.
            return
        body = Problem.of(refusal).encode()
        head = f"content-type: {MEDIA_TYPE}\r\ncontent-length: {len(body)}\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[refusal.status] + head.encode() + body)
        # Closing while the client still sends would reset the connection before it has read the refusal.
        self.transport.write_eof()
