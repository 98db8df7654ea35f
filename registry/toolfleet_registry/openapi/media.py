"""Media types, and a body's bytes in each."""

import base64
import mimetypes
import re
import secrets
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import quote_plus, unquote

import httpx

from toolfleet_registry.openapi.document import as_dict
from toolfleet_registry.openapi.styles import Escape, as_pairs, to_json, to_text
from toolfleet_registry.tools.validation import invalid_arguments

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
BYTES = "application/octet-stream"
FILE_NOTE = "The file's content, never a path: text, or `data:TYPE;name=FILENAME;base64,DATA`."

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,", re.ASCII)

_Part = tuple[str, tuple[str | None, bytes, str | None]]


def essence(media_type: str) -> str:
    """A media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_multipart(media_type: str) -> bool:
    return essence(media_type).startswith("multipart/")


def preferred(media_types: Collection[str]) -> str:
    """Of those that an operation takes, the one that suits JSON arguments best."""

    def rank(media_type: str) -> tuple[bool, ...]:
        name = essence(media_type)
        return (
            name == JSON,
            "merge-patch" in name,
            is_json(name),
            name == FORM,
            is_multipart(name),
            "*" in name,
        )

    return max(media_types, key=rank)


def form_text(fields: dict[str, Any], encodings: dict[str, Any]) -> str:
    """Fields as `application/x-www-form-urlencoded`."""
    return "&".join(
        f"{key}={text}"
        for name, value in fields.items()
        for key, text in _field_pairs(name, value, as_dict(encodings.get(name)), quote_plus)
    )


def multipart_content(
    media_type: str, fields: dict[str, Any], encodings: dict[str, Any], files: Collection[str]
) -> tuple[str, bytes]:
    """The content type, with its boundary, and the bytes."""
    parts = [
        part
        for name, value in fields.items()
        for part in _parts(name, value, as_dict(encodings.get(name)), name in files)
    ]
    boundary = secrets.token_hex(16)
    headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
    content = httpx.Request("POST", "/", files=parts, headers=headers).read()
    return f"{essence(media_type)}; boundary={boundary}", content or f"--{boundary}--\r\n".encode()


def read_file(argument: str, text: str) -> tuple[bytes, str | None, str | None]:
    """The bytes that a file argument spells out, and the type and name that a data URL gives them."""
    if not (match := _DATA_URL.match(text)):
        return text.encode(), None, None
    try:
        content = base64.b64decode("".join(text[match.end() :].split()), validate=True)
    except ValueError as error:
        raise invalid_arguments([([argument], f"the data URL is not valid base64: {error}")]) from None
    name = re.search(r";(?:file)?name=([^;]+)", match[2])
    return content, match[1], unquote(name[1]) if name else None


def _is_styled(encoding: dict[str, Any]) -> bool:
    return not encoding.keys().isdisjoint(("style", "explode", "allowReserved"))


def _field_pairs(name: str, value: Any, encoding: dict[str, Any], escape: Escape) -> list[tuple[str, str]]:
    if _is_styled(encoding):
        style = str(encoding.get("style", "form"))
        return as_pairs(name, value, style, encoding.get("explode", style == "form") is True, escape)
    if value is not None and is_json(str(encoding.get("contentType"))):
        return [(escape(name), escape(to_json(value)))]
    return as_pairs(name, value if isinstance(value, list) else [value], "form", True, escape)


def _parts(name: str, value: Any, encoding: dict[str, Any], is_file: bool) -> Iterator[_Part]:
    declared = str(encoding.get("contentType", "")).partition(",")[0].strip()
    media_type = declared if declared and "*" not in declared else None
    if not is_file and (_is_styled(encoding) or is_json(declared)):
        for key, text in _field_pairs(name, value, encoding, str):
            yield key, (None, text.encode(), None if _is_styled(encoding) else media_type)
        return
    for item in value if isinstance(value, list) else [value]:
        if is_file and isinstance(item, str):
            content, own_type, filename = read_file(name, item)
            file_type = own_type or media_type or BYTES
            extension = "" if file_type == BYTES else mimetypes.guess_extension(file_type) or ""
            yield name, (filename or name + extension, content, file_type)
        elif item is not None:
            yield name, (None, to_text(item).encode(), JSON if isinstance(item, dict | list) else media_type)
