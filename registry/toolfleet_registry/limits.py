"""Limits on one call, and checks for the options that tools and batches share."""

import math
from typing import Any

MIB = 1024 * 1024
MAX_ARGUMENT_BYTES = MIB
MAX_ARGUMENT_DEPTH = 64
MAX_RESULT_BYTES = MIB
MAX_NAME_LENGTH = 256
MAX_ID_LENGTH = 1024
MAX_SECONDS = 10 * 365 * 86400
MAX_CRASHES = 3


def check_seconds(name: str, value: Any) -> None:
    """Refuse anything but None or a positive number of seconds."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise ValueError(f"{name} must be a number of seconds above 0 and up to ten years, not {value!r}")


def check_count(name: str, value: Any, least: int) -> None:
    """Refuse anything but None or a whole number from `least` up."""
    if value is None:
        return
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < math.pow(2, 31):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
