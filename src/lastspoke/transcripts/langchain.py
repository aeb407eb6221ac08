"""LangChain's messages, from `messages_to_dict`, `dumpd` or `model_dump`."""

from lastspoke.formats.common import objects
from lastspoke.messages.parts import Json
from lastspoke.transcripts.transcript import inside

_CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")


def fits(item: Json) -> bool:
    return (
        ("type" in item and "content" in inside(item, "data"))
        or ("lc" in item and "kwargs" in item)
        or ("type" in item and "additional_kwargs" in item)
    )


def as_message(item: Json) -> Json | None:
    """In the shape of Chat Completions. None for an order to remove a message."""
    data = inside(item, "data") or inside(item, "kwargs") or item
    path = item.get("id")
    kind = path[-1] if "lc" in item and isinstance(path, list) and path else item.get("type")
    kind = str(kind).lower().removesuffix("chunk").removesuffix("message")
    if kind == "remove":
        return None
    extra, content = inside(data, "additional_kwargs"), data.get("content")
    # One call may be in three places. The parsed ones are the most complete.
    parsed = [
        *objects(data.get("tool_calls"), "tool_calls"),
        *objects(data.get("invalid_tool_calls"), "invalid_tool_calls"),
    ]
    calls = [_as_call(each) for each in parsed] or extra.get("tool_calls")
    if calls and isinstance(content, list):
        content = [block for block in content if inside(block).get("type") not in _CALL_BLOCKS]
    return {key: item[key] for key in ("created_at", "timestamp") if key in item} | {
        "role": data.get("role") if kind == "chat" else kind,
        "content": content if kind == "tool" else with_openai_media(content),
        "id": data.get("id"),
        "name": data.get("name"),
        "tool_calls": calls,
        "function_call": None if calls else extra.get("function_call"),
        "refusal": extra.get("refusal"),
        "tool_call_id": data.get("tool_call_id"),
        "is_error": data.get("status") == "error",
    }


def _as_call(call: Json) -> Json:
    function = {"name": call.get("name") or "unknown", "arguments": call.get("args") or "{}"}
    return {"id": call.get("id"), "function": function}


def with_openai_media(content: object) -> object:
    """LangChain's own media blocks share their types with providers', but not their fields."""
    if not isinstance(content, list):
        return content
    blocks = []
    for block in content:
        own = inside(block)
        if own.get("type") in ("image", "file") and not own.keys() & {"source", "file"}:
            data = own.get("base64") or own.get("data")
            url = f"data:{own.get('mime_type')};base64,{data}" if data else own.get("url")
            field = "image_url" if own["type"] == "image" else "file_data"
            block = {"type": f"input_{own['type']}", field: url, "file_id": own.get("file_id")}
        blocks.append(block)
    return blocks
