"""Images and files in a tool's result. As JSON, each has a `type` and its `data` in base64."""

import re

import msgspec

from toolfleet_registry.terminal import printable

_MEDIA_TYPE = re.compile(r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")
_UNKNOWN_TYPE = "application/octet-stream"
_LONGEST_NAME = 255


class _Binary(msgspec.Struct, frozen=True, omit_defaults=True):
    data: bytes
    media_type: str

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.data, bytes | bytearray | memoryview):
            raise TypeError(f"{kind}'s data must be bytes, not {type(self.data).__name__}")
        media_type = _without_parameters(self.media_type) if isinstance(self.media_type, str) else ""
        if not _MEDIA_TYPE.fullmatch(media_type):
            raise ValueError(f"{kind}'s media_type must be like 'image/png', not {self.media_type!r}")
        msgspec.structs.force_setattr(self, "data", bytes(self.data))
        msgspec.structs.force_setattr(self, "media_type", media_type)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.media_type}, {len(self.data)} bytes>"


class Image(_Binary, frozen=True, tag="image"):
    """A picture for the model to see."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.media_type.startswith("image/"):
            raise ValueError(f"{self.media_type} is not an image's media type. Use File for it")

    @property
    def note(self) -> str:
        """What stands for it in a result's `content`."""
        return f"[{self.media_type}, {len(self.data)} bytes]"


class File(_Binary, frozen=True, tag="file"):
    """A document, a sound or any other bytes."""

    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.name, str | None):
            raise TypeError(f"File's name must be a string, not {type(self.name).__name__}")
        # The end of a long name is kept, since it has the extension.
        name = printable(self.name)[-_LONGEST_NAME:] if self.name else None
        msgspec.structs.force_setattr(self, "name", name)

    @property
    def note(self) -> str:
        """What stands for it in a result's `content`."""
        name = f"{self.name}: " if self.name else ""
        return f"[{name}{self.media_type}, {len(self.data)} bytes]"


Media = Image | File


def as_media(data: bytes, media_type: str | None, name: str | None = None) -> Media:
    """Bytes that a server sent. A missing or malformed media type does not lose them."""
    media_type = _without_parameters(media_type or "")
    if not _MEDIA_TYPE.fullmatch(media_type):
        media_type = _UNKNOWN_TYPE
    if media_type.startswith("image/"):
        return Image(data, media_type)
    return File(data, media_type, name)


def _without_parameters(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()
