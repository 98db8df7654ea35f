"""Reads a database's rows and an ORM's objects as their columns, without importing any such library."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from numbers import Number
from typing import Any

from toolfleet_registry.masking import MASK

Columns = Iterable[tuple[str, Any]]

_SECRET_COLUMN = re.compile(
    r"(password|passwd|passphrase|_pwd?|secret|_salt|token|credentials?|session_data|_ssn|_cv[cv]|card_?number"
    r"|(api|private|secret|access|session|signing|encryption|token|key)_?key)"
    r"(_?(hash|hashed|digest|encrypted))?$",
    re.IGNORECASE,
)
_NEVER_SECRET = (Number, date, timedelta)
"""The types of columns such as `has_password` and `price_per_token`."""


def columns_of_row(value: Any) -> Columns | None:
    """The columns that a query selected. None if this is no row."""
    kind = type(value)
    if hasattr(kind, "_mapping") and hasattr(kind, "_fields"):  # SQLAlchemy.
        return zip(value._fields, value, strict=False)
    if kind.__name__ in ("Row", "Record") and hasattr(kind, "keys") and not isinstance(value, Mapping):
        # sqlite3 and asyncpg. By position, since a join can repeat a column's name.
        return ((name, value[position]) for position, name in enumerate(value.keys()))
    return None


def column_names(value: Any) -> list[str] | None:
    """An ORM object's own columns, or None. Relations and deferred columns would each cost a query."""
    if hasattr(value.__class__, "get_deferred_fields"):  # Django. `request.user` is a proxy.
        deferred = value.get_deferred_fields()
        return [field.attname for field in value._meta.concrete_fields if field.attname not in deferred]
    if hasattr(type(value), "_sa_class_manager"):  # SQLAlchemy.
        state = value._sa_instance_state
        unasked = state.unloaded - state.expired_attributes if state.has_identity else ()
        return [column.key for column in state.mapper.column_attrs if column.key not in unasked]
    return None


def mask_private(owner: Any, columns: Columns) -> Columns:
    """Nobody chose an ORM object's columns, so a password's hash would come along with a user's name."""
    for name, value in columns:
        # With the class's name, `Token.key` is known as a secret, and `Setting.key` is not.
        is_secret = _SECRET_COLUMN.search(f"{owner.__class__.__name__}_{name}")
        is_private = name.startswith("_") or (is_secret and not isinstance(value, _NEVER_SECRET))
        yield name, MASK if is_private and value is not None else value
