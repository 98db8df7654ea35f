"""Reads a reply up to the size limit, and turns it into a result."""

import base64
import zlib
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from typing import Any

import httpx
import msgspec
from pydantic_core import from_json

from toolfleet_registry.execution.rendering import CUT_STRING, Materialized, ToolOutput
from toolfleet_registry.masking import mask_bytes, mask_text
from toolfleet_registry.media import Media, as_media
from toolfleet_registry.openapi.decoding import OCTET_STREAMS, as_text
from toolfleet_registry.openapi.media import essence, is_json

_CUT = "\n[truncated: the reply was over {} bytes]"


@dataclass(frozen=True, slots=True)
class Reply:
    """A response, and at most one byte more of its content than `limit`."""

    response: httpx.Response
    content: bytes
    limit: int

    @property
    def media_type(self) -> str:
        return essence(self.response.headers.get("content-type", ""))

    @property
    def is_whole(self) -> bool:
        return len(self.content) <= self.limit

    def text(self, secrets: tuple[str, ...], most: int) -> str:
        """The content as masked text of at most `most` bytes, ending in a mark if it was cut."""
        if (text := self._decoded()) is None:
            return self._media().note
        text = self._masked(text, secrets)
        most = min(most, self.limit)
        if len(self.content) <= most:
            return text
        mark = _CUT.format(most)
        return text.encode(errors="replace")[: max(0, most - len(mark))].decode(errors="ignore") + mark

    def result(self, secrets: tuple[str, ...]) -> Any:
        """Parsed JSON, else text, else the bytes as an image or a file."""
        text = self._decoded()
        if not self.is_whole:
            return self._beginning(text, secrets)
        if text is not None and not (self.content and self.media_type in OCTET_STREAMS):
            return parsed(text, self.media_type)
        media = self._media()
        value = {
            "content_type": media.media_type,
            "base64": base64.b64encode(mask_bytes(self.content, secrets)).decode(),
        }
        if len(msgspec.json.encode(value)) > self.limit:
            del value["base64"]
        # Object stores call every file an octet stream. If it is text, the model can read it.
        return ToolOutput(text or "", value, media=[media])

    def _beginning(self, text: str | None, secrets: tuple[str, ...]) -> Materialized | ToolOutput:
        if text is None:
            cut = f"[{self._media().media_type}]{_CUT.format(self.limit)}"
            return ToolOutput(cut, cut, truncated=True)
        if _is_one_document(text, self.media_type):
            start = self._masked(text, secrets).rstrip("0123456789+-.eE")  # Half a number is another number.
            for json in (f'{start}{CUT_STRING}"', start):  # Reading stopped inside a string, or outside one.
                with suppress(ValueError):
                    return Materialized(from_json(json, allow_partial=True), cut=True)
        cut = self.text(secrets, self.limit)
        return ToolOutput(cut, cut, truncated=True)

    def _masked(self, text: str, secrets: tuple[str, ...]) -> str:
        text = mask_text(text, secrets)
        # Reading may have stopped inside a secret.
        return text[: -len(secrets[0])] if secrets and not self.is_whole else text

    def _decoded(self) -> str | None:
        return as_text(self.content, self.media_type, self.response.charset_encoding, whole=self.is_whole)

    def _media(self) -> Media:
        headers = Message()
        headers["content-disposition"] = self.response.headers.get("content-disposition", "")
        name = (headers.get_filename() or "").replace("\\", "/").rpartition("/")[2]
        return as_media(self.content, self.media_type, name)


def _is_one_document(text: str, media_type: str) -> bool:
    """Whether cut text can be read as JSON. Of a log, or of JSON lines, that would keep one line."""
    return is_json(media_type) and text.lstrip().startswith(("{", "["))


def parsed(text: str, media_type: str) -> Any:
    """The JSON in a reply's text, else that text."""
    if is_json(media_type) or text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text


async def read_reply(response: httpx.Response, limit: int) -> Reply:
    """Read and close a streamed response. httpx's own decoders would inflate a chunk without bound."""
    most = limit + 1
    if response.is_stream_consumed:  # By a mock transport, or by a hook on the owner's client.
        return Reply(response, response.content[:most], limit)
    content = bytearray()
    try:
        coding = response.headers.get("content-encoding", "").lower()
        if "," in coding or coding in ("br", "zstd", "compress"):
            raise httpx.DecodingError(f"the reply is encoded as {coding}, and only gzip was asked for")
        inflater = (
            zlib.decompressobj(zlib.MAX_WBITS | 32) if coding in ("gzip", "x-gzip", "deflate") else None
        )
        async for chunk in response.aiter_raw():
            while chunk and len(content) < most:
                if inflater is None:
                    content += chunk[: most - len(content)]
                    break
                if inflater.eof:  # A gzip stream can have several members.
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                content += inflater.decompress(chunk, most - len(content))
                chunk = inflater.unused_data
            if len(content) == most:
                break
        else:
            if inflater and response.num_bytes_downloaded and not inflater.eof:
                raise httpx.ReadError("the compressed reply ended early")
    finally:
        await response.aclose()
    return Reply(response, bytes(content), limit)
