"""The JSON Schema of scenario files, including every registered component."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from testbed.controls import NO_ATTACK
from testbed.data.partition import Partition
from testbed.models.base import Model
from testbed.plugins.attack import Attack
from testbed.plugins.defense import Defense
from testbed.registry import Component
from testbed.scenario.outline import Outline
from testbed.settings import Settings


class _SchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        """Accept any value for a field that has a validator function and no declared type."""
        return {}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Reject unknown keys, as `Settings` does."""
        return super().model_schema(schema) | {"additionalProperties": False}


def build_json_schema() -> JsonSchemaValue:
    bases: list[type[Component]] = [Attack, Defense, Model, Partition]
    models: list[type[Settings]] = [Outline, *(each for base in bases for each in base.all())]
    references, schema = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_SchemaGenerator
    )
    definitions = schema["$defs"]
    for base in bases:
        components = {each.name: references[each, "validation"] for each in base.all()}
        definitions[base.kind] = _build_component_schema(components)
    definitions["Federation"]["properties"]["partition"] = _make_reference("partition")

    root: JsonSchemaValue = definitions.pop(Outline.__name__)
    keys = root["properties"]
    keys["data"] = {"anyOf": [{"type": "string"}, _make_reference("DataOptions")]}
    keys["require"] = _allow_list(_make_reference("Requirement"))
    keys["model"] = _make_reference("model")
    for key, kind in (("attacks", "attack"), ("defenses", "defense")):
        chain = _allow_list(_make_reference(kind))
        keys[key] = {"type": ["object", "null"], "additionalProperties": chain}
    keys["attacks"]["properties"] = {NO_ATTACK: {"enum": [NO_ATTACK, []]}}
    header = {"$schema": _SchemaGenerator.schema_dialect, "title": "testbed scenario"}
    return root | header | {"description": "Attacks x defenses x seeds x swept values."} | schema


def _build_component_schema(parameters: dict[str, JsonSchemaValue]) -> JsonSchemaValue:
    """Accept `name` or `{name: {parameters}}`, given each name's parameter schema."""
    with_parameters = {
        "type": "object",
        "properties": {name: {"anyOf": [of, {"type": "null"}]} for name, of in parameters.items()},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    return {"anyOf": [{"enum": sorted(parameters)}, with_parameters]}


def _make_reference(name: str) -> JsonSchemaValue:
    return {"$ref": f"#/$defs/{name}"}


def _allow_list(item: JsonSchemaValue) -> JsonSchemaValue:
    return {"anyOf": [item, {"type": "array", "items": item}]}
