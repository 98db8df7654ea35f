"""Holds a request against each SDK's own description of it."""

from functools import cache

import botocore.session
from botocore.validate import validate_parameters
from pydantic import TypeAdapter

adapter = cache(TypeAdapter)


def assert_typed(value, typed_dict):
    """Validation drops unknown keys, and leaves iterables lazy, so the result is read out and compared."""
    assert _read_out(adapter(typed_dict).validate_python(value)) == value


def _read_out(value):
    if isinstance(value, dict):
        return {key: _read_out(item) for key, item in value.items()}
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        return value
    return [_read_out(item) for item in value]


@cache
def bedrock_model():
    return botocore.session.get_session().get_service_model("bedrock-runtime")


def assert_converse_takes(**request):
    validate_parameters({"modelId": "m", **request}, bedrock_model().operation_model("Converse").input_shape)
