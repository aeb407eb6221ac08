"""Turns what an application passes as `embedder` into an `Embedder`."""

import os
from collections.abc import Callable
from typing import Any, TypeAlias

from lastspoke.errors import InvalidInput
from lastspoke.recall.embedders.embedder import Embedder
from lastspoke.recall.embedders.files import DEFAULT_EMBEDDER
from lastspoke.recall.embedders.onnx import OnnxEmbedder, default_embedder
from lastspoke.recall.embedders.remote import FunctionEmbedder, OpenAIEmbedder

EmbedderLike: TypeAlias = str | os.PathLike[str] | Embedder | Callable[[list[str]], Any]


def read_embedder(given: EmbedderLike) -> Embedder:
    if isinstance(given, Embedder):
        return given
    if isinstance(given, str) and given.startswith("openai:"):
        return OpenAIEmbedder(given.removeprefix("openai:"))
    if isinstance(given, str | os.PathLike):
        return default_embedder if given == DEFAULT_EMBEDDER else OnnxEmbedder(given)
    if callable(given) and not isinstance(given, type):
        return FunctionEmbedder(given)
    raise InvalidInput(
        'embedder must be a hub name, a folder, "openai:NAME", a function from a list of texts to '
        f"vectors, or None for keywords only, not {given!r:.40}."
    )
