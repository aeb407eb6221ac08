"""Turns what an application passes as `model` into a `Model`."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from lastspoke.errors import InvalidInput
from lastspoke.models.anthropic import AnthropicModel
from lastspoke.models.function import FunctionModel
from lastspoke.models.model import Model
from lastspoke.models.openai import OpenAIModel

ModelLike: TypeAlias = str | Model | Callable[[str], str | Awaitable[str]]

_PROVIDERS = {"openai": OpenAIModel, "anthropic": AnthropicModel}


def read_model(given: ModelLike) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str):
        provider, _, name = given.partition(":")
        if provider in _PROVIDERS:
            return _PROVIDERS[provider](name)
    elif callable(given) and not isinstance(given, type):
        return FunctionModel(given)
    raise InvalidInput(
        'model must be "openai:NAME", "anthropic:NAME", a Model or a function from a prompt to '
        f"text, not {given!r:.40}."
    )
