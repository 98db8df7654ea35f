"""A batch's options. They are listed here once, for Python, the gateway and the frameworks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypedDict, get_args

from msgspec import Meta

from toolfleet_registry.limits import MAX_ID_LENGTH, MAX_SECONDS, check_count, check_seconds
from toolfleet_registry.tools.approvers import Approver, check_approver


def check_text(name: str, value: Any, least: int = 0, most: int = MAX_ID_LENGTH) -> None:
    """Refuse anything but a string of a fitting length that can be stored."""
    if not (isinstance(value, str) and least <= len(value) <= most):
        raise ValueError(f"{name} must be a string of {least} to {most} characters")
    if not value.isascii() and value.encode(errors="replace").decode() != value:
        raise ValueError(f"{name} holds a lone surrogate, which is not text")


@dataclass(frozen=True)
class Option:
    meaning: str
    json_type: Any = None
    """Its type over HTTP. None if it can't be given there."""
    check: Callable[[str, Any], None] | None = None
    """Given the option's name and value. None if it is checked as it is read."""


_seconds = partial(Option, json_type=Annotated[float, Meta(gt=0, le=MAX_SECONDS)], check=check_seconds)
_text = partial(Option, json_type=Annotated[str, Meta(max_length=MAX_ID_LENGTH)], check=check_text)
_check_name = partial(check_text, least=1)


class RunOptions(TypedDict, total=False):
    """The options that say how calls run."""

    timeout: Annotated[float | None, _seconds("Seconds for each attempt.")]
    retries: Annotated[
        int | None,
        Option("Extra attempts.", Annotated[int, Meta(ge=0, lt=2**31)], partial(check_count, least=0)),
    ]
    deadline: Annotated[float | None, _seconds("Seconds for the whole batch.")]
    approver: Annotated[
        Approver,
        Option(
            "Tightens the tools' own policies.",
            Literal["auto", "deny", "pause"],
            lambda _, approver: check_approver(approver),
        ),
    ]
    only: Annotated[
        Iterable[str] | None, Option("Names or patterns. A call to any other tool is invalid.", list[str])
    ]
    retention: Annotated[float | None, _seconds("Seconds for which the results are kept.")]


class BatchOptions(RunOptions, total=False):
    """The options of `submit` and `run`, described in docs/batches.md."""

    identity: Annotated[str | None, _text("Whom the calls act for.")]
    session_id: Annotated[str | None, _text("The conversation that they belong to.")]
    state: Annotated[Mapping[str, Any] | None, Option("Each call gets its own copy.", dict[str, Any])]
    key: Annotated[
        str | None,
        Option(
            "The same key again gives the first batch.",
            Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)],
            _check_name,
        ),
    ]
    then: Annotated[Any, Option("A Celery signature to run with the results.")]
    webhook: Annotated[str | None, _text("Gets the results. The operator must allow it.")]
    owner: Annotated[str | None, Option("Keys of different owners never meet.", None, _check_name)]


OPTIONS: dict[str, Option] = {name: get_args(hint)[-1] for name, hint in BatchOptions.__annotations__.items()}


def check_options(options: BatchOptions) -> None:
    """Refuse a bad option by name."""
    for name, value in options.items():
        if name not in OPTIONS:
            raise TypeError(f"unknown option {name!r}; the options are {', '.join(OPTIONS)}")
        if value is not None and (check := OPTIONS[name].check):
            check(name, value)
