"""A Pydantic model ignores a field that it does not know, so a misspelt amount would refund a whole order."""

from collections.abc import Sequence
from typing import Annotated

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    RootModel,
    model_validator,
)
from pydantic.dataclasses import dataclass

from tests.registry.batches import call, result_of
from toolfleet import adapt_tool
from toolfleet_registry.tools.early_readers import CAN_TELL


class Whole(BaseModel):
    order: str


class Part(Whole):
    amount: PositiveInt | None = None


class Several(BaseModel):
    by_shop: dict[str, list[Part]]


@dataclass
class Slip:
    amount: int = Field(0, alias="sum")


class Aliased(BaseModel):
    amount: int = Field(0, validation_alias=AliasChoices("sum", AliasPath("money", "cents")))


class ByName(Aliased):
    model_config = ConfigDict(populate_by_name=True)


class Ignoring(Part):
    model_config = ConfigDict(extra="ignore")


class Renaming(Part):
    @model_validator(mode="before")
    @classmethod
    def rename(cls, given):
        return {"amount": given.get("cents"), **given}


def taking(hint):
    def refund(request: hint):
        return "paid"

    return refund


@pytest.mark.parametrize(
    ("hint", "given", "path"),
    [
        (Part, {"order": "A", "amout": 5}, "amout"),
        (Part, '{"order": "A", "amout": 5}', "amout"),
        (Several, {"by_shop": {"x": [{"order": "A", "amout": 5}]}}, "by_shop.x.0.amout"),
        (RootModel[list[Part]], [{"order": "A", "amout": 5}], "0.amout"),
        (Sequence[Part], [{"order": "A", "amout": 5}], "0.amout"),
        (Whole | Part, {"order": "A", "amount": True}, "amount"),
        (Whole | Part, {"order": "A", "amount": 0}, "amount"),
        (Slip, {"amount": 5}, "amount"),
        (Aliased, {"amount": 5}, "amount"),
    ],
)
async def test_a_field_that_a_model_would_drop_is_refused_by_name(hint, given, path):
    result = await result_of([taking(hint)], call("refund", request=given))
    assert result.content == f"Error: invalid arguments: request.{path}: unknown argument"


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (Whole | Part, {"order": "A", "amount": 5}),
        (Part, {"order": "A", "note": None}),
        (Slip, {"sum": 5}),
        (Aliased, {"money": {"cents": 5}}),
        (ByName, {"amount": 5}),
        (Ignoring, {"order": "A", "note": "x"}),
        (Renaming, {"order": "A", "cents": 5}),
        (Annotated[Part, BeforeValidator(lambda given: {"order": given["id"]})], {"id": "A", "order": ""}),
    ],
)
async def test_a_field_that_is_read_or_ignored_on_purpose_is_taken(hint, given):
    assert (await result_of([taking(hint)], call("refund", request=given))).content == "paid"


@pytest.mark.parametrize("hint", [Part, Renaming])
async def test_the_models_inside_a_langchain_tools_arguments_drop_nothing_either(hint):
    tools = pytest.importorskip("langchain_core.tools")  # The runs on other versions install no frameworks.
    refund = adapt_tool(tools.StructuredTool.from_function(taking(hint), description="Refund."))
    result = await result_of([refund], call("refund", request={"order": "A", "amout": 5}))
    assert result.content == "Error: invalid arguments: request.amout: unknown argument"


def behind(read):
    class Read(Part):
        @model_validator(mode="before")
        @classmethod
        def read_first(cls, given):
            return read(given)

    return Read


class Noting(Part):
    _source: str | None = None

    @model_validator(mode="wrap")
    @classmethod
    def note_source(cls, given, handler):
        part = handler(given)
        part._source = given.get("source")
        return part


def lower_case(given):
    return {name.lower(): item for name, item in given.items()}


def blank_as_null(given):
    return {name: None if item == "" else item for name, item in given.items()}


def in_cents(given):
    return {**given, "amount": given["amount"] * (100 if dict(given).get("unit") == "dollars" else 1)}


def without_legacy(given):
    return {name: item for name, item in given.items() if name != "legacy"}


def check_version(given):
    assert given.get("version", 1) == 1
    return given


@pytest.mark.skipif(not CAN_TELL, reason="this Pydantic can't say what a validator passed on")
@pytest.mark.parametrize(
    ("hint", "given", "path"),
    [
        (Renaming, {"order": "A", "amout": 5}, "amout"),
        (Renaming, {"order": "A", "cents": "5", "curency": "EUR"}, "curency"),
        (Noting, {"order": "A", "source": "web", "amout": 5}, "amout"),
        (behind(blank_as_null), {"order": "A", "amout": 5}, "amout"),
        (behind(without_legacy), {"order": "A", "legacy": 5, "amout": 5}, "amout"),
        (Annotated[Part, BeforeValidator(dict)], {"order": "A", "amout": 5}, "amout"),
        (list[Renaming], [{"order": "A", "cents": 5}] * 50 + [{"order": "A", "cent": 5}], "50.cent"),
        (tuple[Renaming, Part], [{"order": "A"}, {"order": "A", "amout": 5}], "1.amout"),
    ],
)
async def test_a_field_that_a_validator_passes_on_unread_is_refused_too(hint, given, path):
    result = await result_of([taking(hint)], call("refund", request=given))
    assert result.content == f"Error: invalid arguments: request.{path}: unknown argument"


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (behind(lower_case), {"ORDER": "A", "Amount": 5}),
        (behind(without_legacy), {"order": "A", "legacy": 5}),
        (behind(lambda given: given.pop("legacy") and given), {"order": "A", "legacy": 5}),
        (behind(in_cents), {"order": "A", "amount": 5, "unit": "cents"}),
        (behind(lambda given: in_cents(lower_case(given))), {"order": "A", "amount": 5, "unit": "cents"}),
        (behind(lambda given: {**given, "order": str(list(given.values()))}), {"size": 5}),
        (behind(check_version), {"order": "A", "version": 1}),
        (behind(lambda given: {**given, "amount": given.get("cents", 5)}), {"order": "A", "cents": 5}),
        (behind(lambda given: {**given, "amount": 1 + ("twice" in given)}), {"order": "A", "twice": True}),
        (behind(lambda given: {**given, "order": given["id"].upper()}), {"id": "a"}),
        (behind(lambda given: given["data"]), {"data": {"order": "A"}}),
        (Noting, {"order": "A", "source": "web"}),
    ],
)
async def test_a_field_that_a_validator_reads_or_removes_is_taken(hint, given):
    assert (await result_of([taking(hint)], call("refund", request=given))).content == "paid"
