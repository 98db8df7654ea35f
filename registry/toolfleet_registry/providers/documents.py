"""Files that a provider can read as plain text, though it does not know their media type."""

from toolfleet_registry.media import Media

_TEXT_FORMATS = ("json", "xml", "yaml", "toml", "x-ndjson", "javascript", "sql")


def text_of(medium: Media) -> str | None:
    """The text of a file such as a CSV or JSON one. None if it is not UTF-8 text, or is blank."""
    family, _, subtype = medium.media_type.partition("/")
    if family != "text" and subtype.rpartition("+")[2] not in _TEXT_FORMATS:
        return None
    try:
        text = medium.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return text if text.strip() else None
