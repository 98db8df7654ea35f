"""Reads a reply up to the size limit, and turns it into a result."""

import base64
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx
import msgspec

from toolfleet_registry.execution.rendering import ToolOutput
from toolfleet_registry.limits import MAX_RESULT_BYTES
from toolfleet_registry.masking import mask_text
from toolfleet_registry.openapi.media import essence, is_json

_CUT = "\n[truncated: the reply was over {} bytes]"
_BINARY = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")


@dataclass(frozen=True, slots=True)
class Reply:
    """A response, and at most one byte more of its content than the limit."""

    response: httpx.Response
    content: bytes

    def text(self, secrets: tuple[str, ...], limit: int) -> str:
        """The content as masked text of at most `limit` bytes, ending in a mark if it was cut."""
        text = mask_text(self._decoded(), secrets)
        if len(self.content) <= limit:
            return text
        if secrets and len(self.content) > MAX_RESULT_BYTES:
            text = text[: -len(secrets[0])]  # Reading may have stopped inside a secret.
        mark = _CUT.format(limit)
        return text.encode(errors="replace")[: limit - len(mark)].decode(errors="ignore") + mark

    def result(self, secrets: tuple[str, ...]) -> Any:
        """Parsed JSON, else text. The bytes of an image or the like are for the caller, not the model."""
        media_type = essence(self.response.headers.get("content-type", ""))
        is_binary = media_type.startswith(_BINARY) and not media_type.endswith("+xml")
        if len(self.content) > MAX_RESULT_BYTES:
            cut = f"[{media_type}]{_CUT.format(MAX_RESULT_BYTES)}"
            cut = cut if is_binary else self.text(secrets, MAX_RESULT_BYTES)
            return ToolOutput(cut, cut, truncated=True)
        if is_binary:
            value = {"content_type": media_type, "base64": base64.b64encode(self.content).decode()}
            return ToolOutput(f"[{media_type}, {len(self.content)} bytes]", value)
        return parsed(self._decoded(), media_type)

    def _decoded(self) -> str:
        return self.content.decode(self.response.encoding or "utf-8", "replace").removeprefix("\ufeff")


def parsed(text: str, media_type: str) -> Any:
    """The JSON in a reply's text, else that text."""
    if is_json(media_type) or text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text


async def read_reply(response: httpx.Response) -> Reply:
    """Read and close a streamed response. httpx's own decoders would inflate a chunk without bound."""
    most = MAX_RESULT_BYTES + 1
    if response.is_stream_consumed:  # By a mock transport, or by a hook on the owner's client.
        return Reply(response, response.content[:most])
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
    return Reply(response, bytes(content))
