"""The messages that a client sent, and how memory is added to them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from lastspoke.context.context import Context
from lastspoke.context.piece import BESIDE_INPUT, INSTRUCTIONS, Layer, to_messages
from lastspoke.engine.engine import Engine
from lastspoke.engine.pending import Pending, prepare_all
from lastspoke.formats import openai_chat
from lastspoke.formats.common import only, sendable
from lastspoke.formats.read import read_messages
from lastspoke.messages.message import Message
from lastspoke.messages.parts import Json, Opaque

_FIELDS = ("role", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio")
_REASONING = ("reasoning", "reasoning_content")


class Sent:
    """Only `dialogue` is logged. Later system messages are `asides`, which are rarely resent."""

    def __init__(self, messages: list[Json], engine: Engine) -> None:
        self._messages = messages
        read = [message for each in messages for message in _read(each, engine)]
        self._leading = len(list(takewhile(lambda each: each.role == "system", read)))
        self.system = "\n\n".join(each.text for each in read[: self._leading])
        self.asides = [each.text for each in read[self._leading :] if each.role == "system"]
        self.dialogue: list[Pending] = prepare_all(filter(is_dialogue, read), engine)
        instructions = sum(map(engine.count, [self.system, *self.asides]))
        self.tokens = instructions + sum(each.tokens for each in self.dialogue)

    def with_memory(self, context: Context) -> list[Json]:
        """As they came, but for the briefing in the system message and recall in the input."""
        messages = list(self._messages)
        asked = [at for at, each in enumerate(messages) if each["role"] == "user"]
        if asked and (beside := _text_of(context, BESIDE_INPUT)):
            messages[asked[-1]] = _joined(messages[asked[-1]], before=beside)
        if not self._leading:
            system = _text_of(context, INSTRUCTIONS)
            return [{"role": "system", "content": system}, *messages] if system else messages
        if briefing := _text_of(context, ["briefing"]):
            messages[self._leading - 1] = _joined(messages[self._leading - 1], after=briefing)
        return messages

    def rendered(self, context: Context) -> list[Json]:
        """The context, for a client that left the history to us."""
        messages: list[Json] = context.to_openai()["messages"]
        last = [each.message for each in self.dialogue if each.message.role == "user"][-1:]
        if unknown := [p.data for each in last for p in each.parts if isinstance(p, Opaque)]:
            input = next(each for each in reversed(messages) if each["role"] == "user")
            input["content"] = [*_as_parts(input["content"]), *unknown]
        return messages


def is_dialogue(message: Message) -> bool:
    """A blank reply is left out, as clients disagree on whether to resend one."""
    if message.role == "assistant":
        return bool(message.text.strip() or message.tool_calls)
    return message.role != "system"


def _read(given: Json, engine: Engine) -> list[Message]:
    """A client's own fields, such as `id`, may not mean what ours do, and are only passed on."""
    content, unknown = given.get("content"), []
    if isinstance(content, list) and given.get("role") == "user":
        unknown = [Opaque(openai_chat.PROVIDER, each) for each in content if _is_unknown(each)]
        content = [each for each in content if not _is_unknown(each)]
    known = {**only(given, *_FIELDS, *_REASONING), "content": content}
    *earlier, last = read_messages(known, engine.limits)
    return [*earlier, replace(last, parts=(*last.parts, *unknown))]


def _is_unknown(part: object) -> bool:
    return isinstance(part, dict) and str(part.get("type", "text")) not in openai_chat.BLOCKS


def _text_of(context: Context, layers: Sequence[Layer]) -> str:
    messages = to_messages([each for each in context._draft.pieces if each.layer in layers])
    text: str = sendable("\n\n".join(each.text for each in messages))
    return text


def _joined(message: Json, *, before: str = "", after: str = "") -> Json:
    content = message.get("content") or ""
    if isinstance(content, str):
        return {**message, "content": "\n\n".join(filter(None, [before, content, after]))}
    return {**message, "content": [*_as_parts(before), *content, *_as_parts(after)]}


def _as_parts(content: str | list[Any] | None) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []
