"""Tells a reply's text from its binary data. Servers often name the wrong media type, or none."""

import codecs
import re

from toolfleet_registry.openapi.media import is_json

OCTET_STREAMS = ("application/octet-stream", "binary/octet-stream")

_BINARY = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip", "application/gzip")
_CONTROL = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f]")
"""Control characters, but for those that terminals' output has."""
_VALID_NON_ASCII = re.compile("[^\x00-\x7f\ufffd]")


def as_text(content: bytes, media_type: str, charset: str | None, *, whole: bool) -> str | None:
    """The content as text, or None if it is binary. Unless `whole`, it may end inside a character."""
    is_labelled_text = media_type.startswith("text/") or is_json(media_type) or media_type.endswith("xml")
    if media_type.startswith(_BINARY) and not is_labelled_text:
        return None
    encoding = _encoding(content, charset)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(content, whole)
    except UnicodeError:
        text = content.decode(encoding, "replace")
        if not is_labelled_text or _CONTROL.search(text):
            return None
        if encoding == "utf-8" and not _VALID_NON_ASCII.search(text):
            text = content.decode("cp1252", "replace")  # What browsers assume, and spreadsheets write.
    strays = len(text) // 100 if is_labelled_text else 0  # A log with a stray NUL is still text.
    return None if len(_CONTROL.findall(text)) > strays else text.removeprefix("\ufeff")


def _encoding(content: bytes, charset: str | None) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not charset:
        return "utf-16"
    try:
        b"text".decode(charset or "utf-8", "replace")  # Also refuses codecs such as "zlib".
    except (LookupError, ValueError):
        return "utf-8"
    return codecs.lookup(charset or "utf-8").name
