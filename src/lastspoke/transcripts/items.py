"""One message of a list or a table: a provider's own shape, or fields by their usual names."""

import json
from dataclasses import replace
from typing import Any

from lastspoke.errors import InvalidInput
from lastspoke.formats import gemini, responses
from lastspoke.formats.common import objects
from lastspoke.formats.read import is_known_block, read_messages
from lastspoke.messages.check import check_message
from lastspoke.messages.message import Message, say
from lastspoke.messages.parts import Json, Opaque
from lastspoke.transcripts.names import find_fields, need_role, plain_name
from lastspoke.transcripts.options import Options
from lastspoke.transcripts.transcript import inside, label, tool_call, words

# What a provider's message holds beside the fields. The rest of a row is not stored.
_KEPT = ("function_call", "refusal", "audio", "reasoning_content", "phase", "weight", "is_error")
_TRUE = ("true", "t", "yes", "y", "1", "1.0")


class BadItem(InvalidInput):
    def __init__(self, index: int, cause: InvalidInput) -> None:
        super().__init__(f"Message {index + 1}: {cause}")
        self.index, self.cause = index, cause


def fields_of(item: Json, options: Options) -> Json:
    fields = find_fields(item, options.columns)
    if fields.get("conversation") == "call_id" and responses.is_item(item):  # a tool's call
        fields = find_fields((key for key in item if key != "call_id"), options.columns)
    return {field: item[key] for field, key in fields.items()}


def time_of(fields: Json) -> object:
    """A table may have the date in one column and the time of day in another."""
    date, time = fields.get("date"), fields.get("time")
    if date and isinstance(time, str) and ":" in time[:3]:
        return f"{date} {time}"
    return time or date


def is_providers_own(item: Json) -> bool:
    """A whole response, or an item of the Responses API that is not a message."""
    return (
        "choices" in item
        or item.get("object") == "response"
        or gemini.is_response(item)
        or (responses.is_item(item) and "role" not in item)
        or (item.get("type") == "message" and "role" in item and "usage" in item)
    )


def read_item(item: Json, fields: Json, options: Options) -> list[Message]:
    if is_providers_own(item):
        return read_messages({k: v for k, v in item.items() if k != "created_at"}, options.limits)
    if "parts" in item and "text" not in fields:
        return _read_parts(item, options)
    role = need_role(label(fields.get("role")), options.roles)
    if role == "call":
        return [_read_calls(fields.get("text"))]
    content, unknown = _read_content(fields.get("text"), role)
    calls = _parsed(fields.get("tool_calls"), "tool_calls")
    if "text" not in fields and not (role == "assistant" and (calls or item.keys() & _KEPT)):
        raise InvalidInput("A message has no content.")
    data = {key: item[key] for key in _KEPT if item.get(key) not in (None, "")}
    data |= {"role": role, "content": content, "name": label(fields.get("name"))}
    if role == "tool":
        data["is_error"] = _is_true(item.get("is_error"))
        data["tool_call_id"] = label(fields.get("tool_call_id")) or ""
    elif calls:
        data["tool_calls"] = calls
    if role == "assistant" and item.get("type") == "message":
        data |= {"type": "message", "id": item.get("id")}
    if _is_true(fields.get("interrupted")):
        data["interrupted"] = True
    if metadata := inside(item, "metadata"):
        data["metadata"] = metadata
    *results, message = read_messages(data, options.limits)
    if unknown and message.role in ("user", "assistant"):
        message = check_message(replace(message, parts=(*message.parts, *unknown)), options.limits)
    return [*results, message]


def _read_parts(item: Json, options: Options) -> list[Message]:
    role = need_role(label(item.get("role")) or "user", options.roles)
    parts = item["parts"] if isinstance(item["parts"], list) else [item["parts"]]
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    content = {"role": "model" if role == "assistant" else "user", "parts": parts}
    messages = read_messages(content, options.limits)
    return [say("system", each.text) for each in messages] if role == "system" else messages


def _read_content(content: object, role: str) -> tuple[object, list[Opaque]]:
    """Kinds of block that are newer than this release are kept, and set apart."""
    if role == "tool":
        return content, []
    if isinstance(content, dict):
        key = next((key for key in ("content", "parts", "text") if key in content), None)
        if key is None and "type" not in content:
            raise InvalidInput("A message's content must be text or a list of parts.")
        content = content[key] if key else [content]
    if not isinstance(content, list):
        return words(content) or None, []
    known, unknown = [], []
    for block in content:
        if "text" in inside(block) and plain_name(str(block.get("type", "text"))) == "text":
            block = {**block, "type": "text", "text": words(block["text"])}
        if isinstance(block, dict) and not is_known_block(str(block.get("type"))):
            unknown.append(Opaque("unknown", block))
        else:
            known.append(block)
    return known, unknown


def _read_calls(value: object) -> Message:
    """ShareGPT's: one call or several, as JSON. One that does not parse is still a call."""
    try:
        parsed = _parsed(value, "A call")
        calls = objects(parsed if isinstance(parsed, list) else [parsed], "calls")
    except InvalidInput:
        calls = [{"arguments": value}]
    made = (tool_call(each.get("id"), each.get("name"), each.get("arguments")) for each in calls)
    return Message("assistant", tuple(made))


def _parsed(value: object, what: str) -> Any:
    """A cell holds JSON as text."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.strip() else None
    except (ValueError, RecursionError):
        raise InvalidInput(f"{what} is not valid JSON.") from None


def _is_true(value: object) -> bool:
    return str(value).strip().lower() in _TRUE
