"""Reads the value of `approver`: a word, a function's name, or a verdict with its terms."""

from collections.abc import Callable
from typing import Any

from toolfleet_registry.loading.document import Value
from toolfleet_registry.tools.approvers import Approver, check_approver
from toolfleet_registry.tools.verdicts import Deny, Pause

_TERMS: dict[str, Callable[[Value], Any]] = {
    "why": Value.text,
    "roles": Value.names,
    "approvals": Value.count,
    "requester": Value.flag,
    # Only a list gives names, so that `no` is never taken for an argument's.
    "editable": lambda value: value.names() if value.is_list else value.flag(),
    "expires_in": Value.seconds,
    "remind_every": Value.seconds,
    "remember": Value.flag,
}


def read_approver(value: Value) -> Approver:
    if value.is_mapping:
        return _read_verdict(value)
    if ":" in (word := value.text()):
        function = value.function()
        with value.blamed():
            check_approver(function)
        return function
    try:
        check_approver(word)
    except ValueError:
        raise value.error("expected pause, deny, interactive, auto or module:function") from None
    return word


def _read_verdict(value: Value) -> Pause | Deny:
    fields = value.mapping(("pause", "deny"))
    if len(fields) > 1:
        raise value.error("give either pause or deny")
    with value.blamed():
        if "deny" in fields:
            return Deny(fields["deny"].text())
        return Pause(**{key: _TERMS[key](term) for key, term in fields["pause"].mapping(_TERMS).items()})
