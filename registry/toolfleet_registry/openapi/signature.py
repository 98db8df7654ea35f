"""An operation's one flat object of arguments, and where each of them goes."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from toolfleet_registry.openapi.body import Body
from toolfleet_registry.openapi.definitions import Definitions, Schema
from toolfleet_registry.openapi.document import BrokenReference, Document, log
from toolfleet_registry.openapi.operations import Operation
from toolfleet_registry.openapi.parameters import Parameter, read_parameters


class Signature:
    """`fixed` holds the (location, name) of each parameter that the owner supplies, which is no argument."""

    def __init__(
        self,
        operation: Operation,
        document: Document,
        definitions: Definitions,
        fixed: Collection[tuple[str, str]],
    ) -> None:
        self.body = _read_body(operation, document, definitions)
        fields = self.body.fields if self.body else {}
        parameters = [
            parameter
            for parameter in read_parameters(operation, document, definitions)
            if (parameter.location, parameter.name.lower()) not in fixed
        ]
        claims = Counter([*fields, *(parameter.name for parameter in parameters)])
        self.parameters: dict[str, Parameter] = {}
        for parameter in parameters:
            argument = parameter.name
            if claims[argument] > 1:
                while argument in claims or argument in self.parameters:
                    argument += f"__{parameter.location}"
            self.parameters[argument] = parameter
        self.schema = definitions.self_contained(self._flat_schema())

    def body_fields(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments that belong to the body, under their names there."""
        return {self._field(name): value for name, value in arguments.items() if name not in self.parameters}

    def _field(self, argument: str) -> str:
        # An open body can't claim its names in advance, so `id__body` reaches one that a parameter took.
        name = argument.removesuffix("__body")
        return name if name in self.parameters and argument not in self.schema["properties"] else argument

    def _flat_schema(self) -> Schema:
        properties = {argument: parameter.schema for argument, parameter in self.parameters.items()}
        required = [argument for argument, parameter in self.parameters.items() if parameter.required]
        schema: Schema = {"type": "object", "properties": properties, "additionalProperties": False}
        if self.body:
            properties |= self.body.fields
            required += self.body.needed if self.body.required else []
            schema["additionalProperties"] = self.body.others
            if notes := self.body.notes():
                schema["description"] = " ".join(notes)
        return schema | {"required": required} if required else schema


def _read_body(operation: Operation, document: Document, definitions: Definitions) -> Body | None:
    try:
        declared = document.resolve(operation.fields.get("requestBody"))
        return Body(declared, document, definitions) if declared else None
    except BrokenReference as error:
        log.warning("%s: its body takes any JSON, because %s", operation.label, error)
        return Body({}, document, definitions)
