"""Tool schemas: given in any provider's shape, rendered in each."""

from typing import NamedTuple

from lastspoke.errors import InvalidInput
from lastspoke.limits import check_type
from lastspoke.messages.parts import Json

_SCHEMA_KEYS = ("parameters", "input_schema", "parameters_json_schema", "parametersJsonSchema")


class Tool(NamedTuple):
    """A function that a model may call, or (with no `name`) a provider's built-in tool."""

    given: Json
    name: str | None = None
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False

    def declare(self, schema_key: str) -> Json:
        described = {"description": self.description} if self.description else {}
        return {"name": self.name, **described, schema_key: self.parameters}


def read_tools(given: Json) -> list[Tool]:
    declarations = given.get("function_declarations") or given.get("functionDeclarations")
    if declarations:
        return [_function(item) for item in check_type(declarations, list, "function_declarations")]
    if given.get("type") == "function" or "input_schema" in given:
        return [_function(given)]
    if "name" in given and "type" not in given:
        return [_function(given)]
    return [Tool(given)]


def _function(given: Json) -> Tool:
    body = check_type(check_type(given, dict, "A tool").get("function", given), dict, "A tool")
    if not isinstance(body.get("name"), str) or not body["name"]:
        raise InvalidInput("A tool's schema needs a 'name'.")
    empty = {"type": "object", "properties": {}}
    parameters = next((body[key] for key in _SCHEMA_KEYS if body.get(key)), empty)
    return Tool(given, body["name"], body.get("description"), parameters, bool(body.get("strict")))
