"""Joins the chunks of a Chat Completions stream."""

from lastspoke.messages.parts import Json

_TEXT_FIELDS = ("content", "refusal", "reasoning", "reasoning_content")


class Chunks:
    """The SDK's own helper trusts each call's index, which Ollama's lack."""

    def __init__(self) -> None:
        self._whole: Json = {}
        self._texts = dict.fromkeys(_TEXT_FIELDS, "")
        self._calls: list[Json] = []
        self._by_index: dict[int | None, Json] = {}
        self._finish_reason: str | None = None
        self._counted = False

    @property
    def finished(self) -> bool:
        """With neither a reason nor the closing count of tokens, the stream has not ended."""
        return bool(self._finish_reason or self._counted)

    def read(self, chunk: Json) -> str:
        """The text that it adds to the first choice."""
        self._whole |= {key: chunk[key] for key in ("id", "model", "usage") if chunk.get(key)}
        choice: Json = next((c for c in chunk.get("choices") or () if not c.get("index")), {})
        delta = choice.get("delta") or {}
        # Some servers count in every chunk.
        self._counted = bool(chunk.get("usage")) and not any(delta.values())
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        for field in _TEXT_FIELDS:
            self._texts[field] += delta.get(field) or ""
        for piece in delta.get("tool_calls") or []:
            self._add_to_call(piece)
        return str(delta.get("content") or delta.get("refusal") or "")

    def completion(self) -> Json | None:
        """As if it had not been streamed. None if nothing came."""
        message: Json = {field: text for field, text in self._texts.items() if text}
        if self._calls:
            message["tool_calls"] = self._calls
        if not message and not self._finish_reason:
            return None
        reason = self._finish_reason or ("stop" if self.finished else "length")
        choice = {"message": {"role": "assistant", **message}, "finish_reason": reason}
        return {**self._whole, "choices": [choice]}

    def _add_to_call(self, piece: Json) -> None:
        call, id = self._by_index.get(piece.get("index")), piece.get("id")
        if call is None or (id and id != call["id"]):
            call = {"id": id, "type": "function", "function": {"name": "", "arguments": ""}}
            self._calls.append(call)
            self._by_index[piece.get("index")] = call
        function = piece.get("function") or {}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += function.get("arguments") or ""
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]
