"""Reads the calls that `toolfleet run` is given: a JSON list, JSON Lines, or a whole model response."""

import json
import sys
from contextlib import nullcontext
from typing import Any

from toolfleet_registry.providers.calls import find_calls


def read_call_file(path: str, most_bytes: int) -> list[Any]:
    name = "standard input" if path == "-" else path
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ValueError(f"{name} is over the limit of {most_bytes} bytes")
    try:
        documents = _documents(data.decode(json.detect_encoding(data)))
        calls = [call for document in documents for call in find_calls(document)]
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{name} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{name} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name}: {error}") from None
    if not calls:
        raise ValueError(f"{name} holds no tool calls")
    return calls


def _documents(text: str) -> list[Any]:
    """Each JSON value in the text, on one line or on many."""
    decoder, documents, at = json.JSONDecoder(), [], 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        document, at = decoder.raw_decode(text, at)
        documents.append(document)
    # A line of JSON Lines that is no call is a bad call, and its siblings still run.
    return [each if len(documents) == 1 or _holds_calls(each) else [each] for each in documents]


def _holds_calls(document: Any) -> bool:
    try:
        find_calls(document)
    except ValueError:
        return False
    return document is not None
