"""The items of a LiveKit session's history."""

import re

from lastspoke.messages.parts import Json
from lastspoke.transcripts.transcript import inside

_EVENTS = ("agent_handoff", "agent_config_update")
_DELIVERY = re.compile(r"</?expr\b[^<>]*>")


def fits(item: Json) -> bool:
    return item.get("type") in _EVENTS or (
        "type" in item and str(item.get("id")).startswith("item_") and "status" not in item
    )


def as_message(item: Json) -> Json | None:
    """In the shape of Chat Completions. None for an event that nobody said."""
    shared = {"id": item.get("id"), "created_at": item.get("created_at")}
    match "message" if "role" in item else item.get("type"):
        case "message":
            content = item.get("content")
            texts = (_text(each) for each in (content if isinstance(content, list) else [content]))
            text = "\n".join(filter(None, texts))
            if str(item.get("role")).lower() == "assistant":
                text = _DELIVERY.sub("", text).strip()
            said = {"content": text, "interrupted": item.get("interrupted")}
            return shared | {"role": item.get("role"), **said}
        case "function_call":
            function = {"name": item.get("name"), "arguments": item.get("arguments") or "{}"}
            call = {"id": item.get("call_id"), "function": function}
            return shared | {"role": "assistant", "tool_calls": [call]}
        case "function_call_output":
            return shared | {
                "role": "tool",
                "content": item.get("output"),
                "name": item.get("name"),
                "tool_call_id": item.get("call_id"),
                "is_error": item.get("is_error"),
            }
    return None


def _text(content: object) -> str:
    """Of an image there is none, and of audio its transcript."""
    text = content if isinstance(content, str) else inside(content).get("transcript")
    return text if isinstance(text, str) else ""
