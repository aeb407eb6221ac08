"""Checks requests against the official SDKs' own types, unknown keys included."""

import collections.abc
import types
from functools import cache
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from google.genai import types as genai
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    required = {name for name, hint in hints.items() if get_origin(hint) is Required}
    return hints, required


def conforms(value, kind):
    """Walks the types itself, because pydantic does not look inside an `Iterable`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return conforms(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(conforms(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        hints, required = _fields(kind)
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(conforms(item, hints[key]) for key, item in value.items())
        )
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(conforms(v, arguments[1]) for v in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(conforms(item, arguments[0]) for item in value)
    return kind in (Any, object) or (isinstance(kind, type) and isinstance(value, kind))


def check_types(context):
    model = {"model": "m"}
    assert conforms(model | context.to_openai(), CompletionCreateParamsNonStreaming)
    assert conforms(model | context.to_responses(), ResponseCreateParamsNonStreaming)
    for cache_marks in (False, True):
        request = model | {"max_tokens": 1} | context.to_anthropic(cache=cache_marks)
        assert conforms(request, MessageCreateParamsNonStreaming)
    gemini = context.to_gemini()
    genai.GenerateContentConfig.model_validate(gemini.get("config", {}))
    for content in gemini["contents"]:
        genai.Content.model_validate(content)
