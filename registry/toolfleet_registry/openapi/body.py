"""An operation's request body: the arguments that it takes, and how they are sent."""

from functools import cached_property
from typing import Any

from toolfleet_registry.openapi import media
from toolfleet_registry.openapi.definitions import Definitions, Schema, with_note
from toolfleet_registry.openapi.document import Document, as_dict
from toolfleet_registry.openapi.shapes import holds_files, shape_of
from toolfleet_registry.openapi.styles import to_json, to_text
from toolfleet_registry.tools.validation import invalid_arguments

WHOLE = "body"


class Body:
    """An object's fields are arguments of their own. Any other body is the one argument `body`."""

    def __init__(self, declared: dict[str, Any], document: Document, definitions: Definitions) -> None:
        self._definitions = definitions
        self.required = declared.get("required") is True
        content = as_dict(declared.get("content")) or {media.JSON: {}}
        media_type = media.preferred(content)
        entry = document.resolve(content[media_type])
        schema = definitions.translate(entry.get("schema"))
        shape = shape_of(schema, definitions)
        self._encodings = as_dict(entry.get("encoding"))
        self._binary = shape.binary or not shape.types
        self._open_type = "*" in media_type
        if self._open_type:
            takes_json = not shape.binary and media_type.startswith(("*", "application/"))
            media_type = media.JSON if takes_json else "text/plain" if "text/" in media_type else media.BYTES
        self._media_type = media_type
        self._is_form = media.essence(media_type) == media.FORM
        self._is_json = media.is_json(media_type)
        has_parts = media.is_multipart(media_type)

        self.flat = (shape.is_object and (self._is_json or self._is_form)) or (
            has_parts and (shape.is_object or not shape.types)
        )
        self.fields: dict[str, Schema] = {}
        self.needed: list[str] = []
        self.others: Schema | bool = False
        self._choices: list[list[Schema]] = []
        self._files: set[str] = set()
        if not self.flat:
            if not (self._is_json or self._is_form):
                schema = self._raw_schema(schema, structured=bool(shape.types & {"object", "array"}))
            if description := declared.get("description"):
                schema = with_note(schema, str(description))
            self.fields, self.needed = {WHOLE: schema}, [WHOLE]
            return

        read_only = definitions.read_only_fields(entry.get("schema"))
        self._choices = shape.choices
        self.needed = [name for name in shape.required if name not in read_only]
        names = [
            *shape.fields,
            *shape.required,
            *(name for group in self._forms() for n in group for name in n),
        ]
        self.fields = {name: shape.fields.get(name, {}) for name in names if name not in read_only}
        self.others = not (shape.fields or read_only) if shape.others is None else shape.others
        if has_parts:
            self._files = {name for name, field in self.fields.items() if holds_files(field, definitions)}
            self.fields |= {name: with_note(self.fields[name], media.FILE_NOTE) for name in self._files}

    def notes(self) -> list[str]:
        """The rules that a flat schema cannot state, in words for the model."""
        notes = [
            f"Give one of these sets of fields: {' or '.join(dict.fromkeys(map(to_json, group)))}."
            for group in self._forms()
            if all(set(names) - set(self.needed) for names in group)
        ]
        if self.flat and self.needed and not self.required:
            notes.append(f"A request body needs: {', '.join(self.needed)}.")
        if self.others is not False:
            notes.append("Arguments that are not listed become fields of the request body.")
        return notes

    def check(self, fields: dict[str, Any]) -> None:
        """Raise `InvalidCall` where the fields break a rule that the flat schema cannot state."""
        if not (fields or self.required):
            return
        if missing := [name for name in self.needed if name not in fields]:
            raise invalid_arguments(([], f'"{name}" is a required property') for name in missing)
        for group in self._validators:
            if not any(validator.is_valid(fields) for validator in group):
                errors = (next(validator.iter_errors(fields)) for validator in group)
                raise invalid_arguments(
                    ([f"as alternative {number}", *error.instance_path], error.message)
                    for number, error in enumerate(errors, 1)
                )

    def encode(self, fields: dict[str, Any]) -> tuple[str, bytes] | None:
        """The content type and the bytes, or None for no body."""
        if not (fields or self.required):
            return None
        value = fields if self.flat else fields[WHOLE]
        if self._is_json:
            return self._media_type, to_json(value).encode()
        if self._is_form and isinstance(value, dict):
            return self._media_type, media.form_text(value, self._encodings).encode()
        if self.flat:
            return media.multipart_content(self._media_type, value, self._encodings, self._files)
        if not self._binary:
            return self._media_type, to_text(value).encode()
        content, own_type, _ = media.read_file(WHOLE, to_text(value))
        return own_type if own_type and self._open_type else self._media_type, content

    def _raw_schema(self, schema: Schema, structured: bool) -> Schema:
        if self._binary:
            return with_note({"type": "string", **schema}, media.FILE_NOTE)
        if structured:
            text = {"type": "string", "contentMediaType": self._media_type, "contentSchema": schema}
            return with_note(text, f"The request body, written as {self._media_type}.")
        return schema

    def _forms(self) -> list[list[list[str]]]:
        """For each group of alternatives, the fields that each one requires."""
        return [[shape_of(branch, self._definitions).required for branch in group] for group in self._choices]

    @cached_property
    def _validators(self) -> list[list[Any]]:
        import jsonschema_rs

        complete = self._definitions.self_contained
        return [
            [jsonschema_rs.Draft202012Validator(complete(branch), validate_formats=False) for branch in group]
            for group in self._choices
        ]
