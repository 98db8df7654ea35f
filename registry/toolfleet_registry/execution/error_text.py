"""Describes an exception to a model."""

from collections import Counter
from collections.abc import Iterator

from toolfleet_registry.masking import mask_authorization, mask_urls

_MOST_CAUSES = 50


def describe(error: BaseException) -> str:
    """Its type and message, or those of each cause in a group, with what looks secret masked."""
    causes = Counter(map(_line, _causes(error)))
    lines = [line if times == 1 else f"{line} ({times} times)" for line, times in causes.items()]
    if causes.total() == 1:
        return lines[0]
    if len(lines) > _MOST_CAUSES:
        lines[_MOST_CAUSES:] = [f"and {len(lines) - _MOST_CAUSES} more"]
    return "\n- ".join([f"{causes.total()} failures:", *lines])


def _causes(error: BaseException) -> Iterator[BaseException]:
    waiting = [error]
    while waiting:
        if isinstance(each := waiting.pop(), BaseExceptionGroup):
            waiting += reversed(each.exceptions)
        else:
            yield each


def _line(error: BaseException) -> str:
    try:
        message = mask_authorization(mask_urls(str(error)))
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
