"""Memory for the OpenAI Agents SDK."""

import inspect
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

from lastspoke.aio.bridge import in_thread
from lastspoke.aio.conversation import AsyncConversation
from lastspoke.engine import writing
from lastspoke.engine.pending import prepare
from lastspoke.errors import InvalidInput
from lastspoke.formats import responses
from lastspoke.formats.common import Request, sendable
from lastspoke.integrations.common import prompt
from lastspoke.integrations.common.arguments import Chat, blocking, needs_extra
from lastspoke.integrations.common.prompt import Prompt
from lastspoke.integrations.common.run import LEASE, WAIT, Run
from lastspoke.integrations.common.translation import Translation, jsonable, prepend_text
from lastspoke.limits import check_type
from lastspoke.messages.message import Message, without_reasoning
from lastspoke.messages.parts import Json
from lastspoke.store import log

with needs_extra("openai-agents"):
    import agents
    from agents.run import CallModelData, ModelInputData

__all__ = ["Session", "run", "run_streamed"]

Input = str | list[Any] | agents.RunState[Any]


class Session:
    """A conversation as the SDK's session. Its items come back exactly as they were given."""

    def __init__(
        self, chat: Chat, *, session_settings: agents.SessionSettings | Json | None = None
    ) -> None:
        self._chat = AsyncConversation(blocking(chat))
        self.session_id = self._chat.id
        self.session_settings: agents.SessionSettings | None = agents.SessionSettings().resolve(
            session_settings
        )
        self._prompt: tuple[str, Prompt] | None = None

    async def get_items(self, limit: int | None = None) -> list[Any]:
        self._prompt = None  # a run begins by reading
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is None or limit < 0:
            return _ITEMS.write(await self._chat.messages())
        wanted = limit
        while True:  # another framework's message may give no item, or several
            messages = await self._chat.messages(limit=wanted)
            items = _ITEMS.write(messages)
            if len(items) >= limit or len(messages) < wanted:
                return items[max(len(items) - limit, 0) :]
            wanted *= 2

    async def add_items(self, items: list[Any]) -> None:
        await self._chat.append(*map(_ITEMS.read, items))

    async def pop_item(self) -> Any:
        """Retracts the last item. To erase it as well, use `forget_message`."""
        return await in_thread(self._pop)

    async def clear_session(self) -> None:
        """Forgets the conversation, with all that was learned from it."""
        await self._chat.forget()

    async def add_memory(self, data: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=...)`. What it adds is not stored."""
        items: list[Any] = list(data.model_data.input)
        asked = [n for n, item in enumerate(items) if item.get("role") == "user"]
        found = await self._prompt_for(_ITEMS.to_message(items[asked[-1]]).text if asked else "")
        if asked:
            at = asked[-1]
            before, input = items[_start_of_window(found, items, asked) : at], items[at]
            if prompt.binds_reasoning(_model_name(data.agent)):
                before = [item for item in before if item.get("type") != "reasoning"]
            input = _ITEMS.with_memory(input, found.memory) if found.memory else input
            items = [*before, input, *items[at + 1 :]]
        theirs = data.model_data.instructions or ""
        given = (_ITEMS.to_message(item).text for item in items if _instructs(item))
        instructions = "\n\n".join(filter(None, [theirs, sendable(found.system(theirs, *given))]))
        items[:0] = prompt.write(_ITEMS, found.lead)
        return ModelInputData(items, instructions or None)

    async def _prompt_for(self, text: str) -> Prompt:
        """The same for each model call of a run, so that the front of the request stays still."""
        if self._prompt is None or self._prompt[0] != text:
            self._prompt = text, await prompt.of_conversation(self._chat, text)
        return self._prompt[1]

    def _pop(self) -> Json | None:
        scope = self._chat.blocking._scope
        items: list[Json] = []
        with scope.transaction() as tx:
            row = scope.lock(tx)
            while row and not items and (last := log.page(tx, row, before=None, limit=1)):
                items = _ITEMS.write([last[0].message])
                writing.retract(tx, row, last[0].message.id)
                rest = [prepare(_ITEMS.read(item), None) for item in items[:-1]]
                writing.append(tx, row, rest, learn=False)
        scope.engine.worker.wake()
        return items[-1] if items else None


class _TurnSession(Session):
    """Reads the window in place of the whole log, and writes into the turn."""

    def __init__(self, chat: Chat, run: Run) -> None:
        super().__init__(chat)
        self._run, self._agent = run, ""
        self._found: Prompt | None = None

    async def get_items(self, limit: int | None = None) -> list[Any]:
        if limit is not None:
            return await super().get_items(limit)
        return prompt.write(_ITEMS, (await self._prompt_for("")).dialogue)

    async def add_items(self, items: list[Any]) -> None:
        messages = (_ITEMS.read(item) for item in items)
        by = self._agent or None
        await in_thread(
            self._run.save, [m if m.role == "user" else replace(m, agent=by) for m in messages]
        )

    async def add_memory(self, data: CallModelData[Any]) -> ModelInputData:
        self._agent = data.agent.name
        return await super().add_memory(data)

    async def _prompt_for(self, text: str) -> Prompt:
        self._found = self._found or await in_thread(self._run.prompt)
        return self._found


async def run(
    agent: agents.Agent[Any],
    input: Input,
    chat: Chat,
    *,
    key: str | None = None,
    wait: float = WAIT,
    lease: float = LEASE,
    preempt: bool = False,
    **options: Any,
) -> agents.RunResult:
    """`Runner.run` as one turn of `chat`, with memory. `options` are passed on to it.

    A repeated `key` resumes its turn, or gives the stored answer without calling the model.
    """
    held = Run(blocking(chat), wait=wait, lease=lease, preempt=preempt)
    async with held.held_async():
        result = await agents.Runner.run(**await _enter(held, agent, input, chat, key, options))
        await _finish(held, result)
    return result


@asynccontextmanager
async def run_streamed(
    agent: agents.Agent[Any],
    input: Input,
    chat: Chat,
    *,
    key: str | None = None,
    wait: float = WAIT,
    lease: float = LEASE,
    preempt: bool = False,
    **options: Any,
) -> AsyncIterator[agents.RunResultStreaming]:
    """As `run`, for `async with`. Leaving before the last event cancels the run."""
    held = Run(blocking(chat), wait=wait, lease=lease, preempt=preempt)
    async with held.held_async():
        result = agents.Runner.run_streamed(**await _enter(held, agent, input, chat, key, options))
        try:
            yield result
        finally:
            if not result.is_complete:
                result.cancel()
        if result.final_output is not None:
            await _finish(held, result)


async def _enter(
    held: Run, agent: agents.Agent[Any], input: Input, chat: Chat, key: str | None, options: Json
) -> Json:
    """Gives the runner's arguments. It is passed no input, as the session has that by then."""
    if "session" in options:
        raise InvalidInput("The conversation is the session. Leave out session=.")
    if isinstance(input, agents.RunState):
        if not await held.awaited(held.go_on(key)):
            await held.awaited(held.begin([], key))
    else:
        given = agents.ItemHelpers.input_to_new_input_list(input)
        await held.awaited(held.begin([_ITEMS.read(dict(item)) for item in given], key))
        input = []
    assert held.turn is not None
    if held.turn.finished:
        return _replaying(agent, held.turn.answer)
    session = _TurnSession(chat, held)
    config = options.get("run_config") or {}
    config = config if isinstance(config, agents.RunConfig) else agents.RunConfig(**config)

    async def both(data: CallModelData[Any]) -> ModelInputData:
        ours = await session.add_memory(data)
        theirs = config.call_model_input_filter
        filtered = theirs(replace(data, model_data=ours)) if theirs else ours
        return await filtered if inspect.isawaitable(filtered) else filtered

    own = {"session": session, "run_config": replace(config, call_model_input_filter=both)}
    return {"starting_agent": agent, "input": input, **options, **own}


def _replaying(agent: agents.Agent[Any], answer: Message | None) -> Json:
    """A run that says the stored answer, so that the result is the SDK's own, typed and all."""
    from agents.testing import ScriptedModel, assistant_message

    typed = answer and answer.agent in (None, agent.name)
    model = ScriptedModel([[assistant_message(answer.text if answer else "")]])
    name, output_type = (
        (answer and answer.agent) or agent.name,
        agent.output_type if typed else None,
    )
    return {
        "starting_agent": agents.Agent(name, model=model, output_type=output_type),
        "input": [],
        "run_config": agents.RunConfig(tracing_disabled=True),
    }


async def _finish(held: Run, result: agents.RunResult | agents.RunResultStreaming) -> None:
    if not result.interruptions:  # a call awaits approval, and the turn with it
        await in_thread(held.finish, _ITEMS, result.final_output)


def _start_of_window(found: Prompt, items: list[Json], asked: list[int]) -> int:
    """Only ever drops items, so that what a handoff's filter has taken out stays out."""
    if found.whole:
        return 0
    shown = sum(each.role == "user" and each is not found.input for each in found.dialogue)
    return asked[-shown - 1] if shown + 1 < len(asked) else 0


def _instructs(item: Json) -> bool:
    return item.get("role") in ("system", "developer")


def _model_name(agent: agents.Agent[Any]) -> str:
    return str(getattr(agent.model, "model", agent.model) or "")


class _Items(Translation[Json]):
    framework = "openai_agents"

    def to_message(self, item: Json) -> Message:
        return self.read_dict(
            self.dump(item), "user" if item.get("role") == "user" else "assistant"
        )

    def to_items(self, message: Message) -> list[Json]:
        if message.role == "system":
            return [sendable({"role": "system", "content": message.text})]
        items: list[Json] = responses.render(Request("", [without_reasoning(message)], ()))["input"]
        return list(map(sendable, items))

    def dump(self, item: Json) -> Json:
        return jsonable(check_type(item, dict, "An item"))

    def load(self, data: Json, message: Message) -> Json:
        return deepcopy(data)

    def with_memory(self, input: Json, memory: str) -> Json:
        return prepend_text(input, sendable(memory), "input_text")


_ITEMS = _Items()
