"""One turn: ask the model, run its calls as steps, and go round until it answers."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from lastspoke.agent import offers
from lastspoke.agent.offers import HAND_OFF, Offer
from lastspoke.agent.team import Team
from lastspoke.agent.waiting import call_back, each_of, finish, wait, wait_to_the_end
from lastspoke.context.context import Context
from lastspoke.errors import (
    InvalidInput,
    LastspokeError,
    ModelError,
    NotFound,
    OutcomeUnknown,
    StorageError,
    TurnLost,
)
from lastspoke.messages.completion import Completion
from lastspoke.messages.message import Message
from lastspoke.messages.parts import Text, ToolCall, ToolResult
from lastspoke.models.failures import is_overflow
from lastspoke.turn import Turn

if TYPE_CHECKING:
    from lastspoke.agent.agent import Agent

_OVERFLOW_TRIES = 3
_UNKNOWN = (
    "A call to this tool was cut short, and may or may not have taken effect. It cannot be called "
    "again before the user has answered. Check by other means, or tell the user."
)


class Loop:
    """`chat` and `turn` are both blocking or both async."""

    def __init__(self, team: Team, chat: Any, turn: Any, *, streaming: bool) -> None:
        self._team, self._chat, self._turn = team, chat, turn
        self._streaming, self._blocking = streaming, isinstance(turn, Turn)
        self._retrieved: dict[str | None, dict[str, Any]] = {}

    @property
    def _agent(self) -> "Agent":
        return self._team.answering(self._turn.agent)

    async def run(self) -> AsyncGenerator[str | Message, None]:
        """The text as it comes, and last the answer."""
        turn, spoke = self._turn, False
        if turn.finished and turn.answer:
            yield turn.answer.text
        elif not turn.finished and self._team.takes_over(turn.agent):
            await self._hand_off(self._team.first)
        while not turn.finished:
            # A handoff goes last, so that the other calls are run by the agent that made them.
            for call in sorted(turn.pending_calls, key=lambda call: call.name == HAND_OFF):
                await self._run_call(call)
            delivered, completion = "", None
            try:
                async with aclosing(self._ask()) as pieces:
                    async for piece in pieces:
                        if isinstance(piece, Completion):
                            completion = piece
                            continue
                        if spoke and not delivered:
                            yield "\n"  # after what was said before the calls
                        delivered += piece
                        yield piece
                if completion is None:
                    raise ModelError("A model's reply must end with a Completion.", kind="invalid")
            except BaseException:
                if delivered:
                    cut_off = Message("assistant", (Text(delivered),), interrupted=True)
                    with suppress(LastspokeError):
                        await wait_to_the_end(turn.reply(cut_off))
                raise
            spoke |= bool(delivered)
            await self._store(completion)
        if turn.answer is None:
            raise NotFound(
                "This turn was answered, but its answer has been retracted or forgotten."
            )
        yield turn.answer

    @property
    def _may_call(self) -> bool:
        return sum(bool(each.tool_calls) for each in self._turn.messages) < self._agent.max_rounds

    async def _ask(self) -> AsyncGenerator[str | Completion, None]:
        model, context, began = self._agent.model, await self._context(), False
        for tries_left in reversed(range(_OVERFLOW_TRIES)):
            try:
                if not self._streaming:
                    yield await wait(
                        (model.complete if self._blocking else model.acomplete)(context)
                    )
                    return
                stream = (model.stream if self._blocking else model.astream)(context)
                async with aclosing(each_of(stream)) as pieces:
                    async for piece in pieces:
                        began = True
                        yield piece
                return
            except Exception as error:
                if began or not tries_left or not is_overflow(error):
                    raise
                context = context.smaller()

    async def _store(self, completion: Completion) -> None:
        message = completion.message
        whole = completion.stop not in ("cut_off", "refused")
        if message.tool_calls and whole and self._may_call:
            await wait_to_the_end(self._turn.add(message))
            return
        if not message.text.strip():
            raise _no_answer(completion)
        if message.tool_calls:
            message = replace(message, parts=(Text(message.text),), raw=None)
        interrupted = message.interrupted or completion.stop == "cut_off"
        await wait_to_the_end(self._turn.reply(replace(message, interrupted=interrupted)))

    async def _context(self) -> Context:
        agent, turn = self._agent, self._turn
        if agent.name not in self._retrieved:
            self._retrieved[agent.name] = await self._retrieve()
        tools = [each.schema for each in self._offers().values()] if self._may_call else []
        context: Context = await wait(turn.context(tools=tools, **self._retrieved[agent.name]))
        other = await self._hook(agent.hooks.context, context)
        return context if other is None else Context.of(other)

    async def _retrieve(self) -> dict[str, Any]:
        """Runs the hooks that run once a turn. Gives the arguments for its contexts."""
        hooks, turn = self._agent.hooks, self._turn
        mark = {"kept_for": self._agent.name}
        if all(each.metadata != mark for each in turn.messages) and (
            kept := await self._hook(hooks.keep)
        ):
            texts = kept if isinstance(kept, list | tuple) else [kept]
            await wait(
                turn.add([{"role": "system", "content": t, "metadata": mark} for t in texts])
            )
        extra, found = await self._hook(hooks.extra), await self._hook(hooks.recall)
        return {"extra": extra or (), "recall": found, "recall_in": hooks.recall_in}

    async def _hook(self, hook: Callable[..., Any] | None, *more: object) -> Any:
        if hook is None:
            return None

        def call() -> Any:
            given = hook(self._chat, self._turn, *more)
            return list(given) if isinstance(given, Iterator) else given  # each round reads it

        return await call_back(call, blocking=self._blocking)

    def _offers(self) -> dict[str, Offer]:
        agent, turn = self._agent, self._turn
        states = {
            type(state): what
            for what in ("user_state", "state")
            if (state := getattr(turn, what)) is not None
        }
        offered = [offers.offer(tool, states) for tool in agent.tools]
        offered += (offers.builtin(name, turn, states) for name in agent.builtins)
        if targets := self._team.next_to(agent):

            async def hand_off(agent: str) -> str:
                await self._hand_off(targets[agent])
                return f"Handed to {agent}."

            offered.append(
                offers.hand_off({n: a.description for n, a in targets.items()}, hand_off)
            )
        return {each.name: each for each in offered}

    async def _hand_off(self, to: "Agent") -> None:
        system = self._team.system_of(to, self._chat) or ""
        await wait(self._turn.handoff(to.name, system=system, carry=to.carry, examples=to.examples))

    async def _run_call(self, call: ToolCall) -> None:
        if call.name == HAND_OFF and offers.target_of(call) == self._turn.agent is not None:
            # It was done just before a crash, so the agent that offered it is gone.
            await wait(self._turn.add(_result(call, f"Handed to {self._turn.agent}.")))
        elif failure := await self._try_call(call):
            await wait_to_the_end(self._turn.add(_result(call, failure, is_error=True)))

    async def _try_call(self, call: ToolCall) -> str | None:
        """Runs it as a step, which stores its result. Otherwise gives what to tell the model."""
        turn, offered = self._turn, self._offers()
        if (offer := offered.get(call.name)) is None:
            return f"There is no such tool. The tools are: {', '.join(offered) or 'none'}."
        if any(
            m.role == "tool" and (m.name, m.text) == (call.name, _UNKNOWN) for m in turn.messages
        ):
            return _UNKNOWN
        try:
            arguments = offer.arguments.read(call.arguments)
        except InvalidInput as error:
            return f"The tool was not run, as its arguments are not valid ({error})."
        began = ended = False

        async def work(key: str) -> object:
            nonlocal began, ended
            ours = {"turn": turn, "user": self._chat.user, "key": key}
            ours |= {"state": turn.state, "user_state": turn.user_state}
            supplied = {name: ours[what] for name, what in offer.arguments.supplied.items()}
            began, bound = True, partial(offer.function, **arguments, **supplied)
            result = await call_back(bound, blocking=self._blocking)
            ended = True
            return offers.to_result(result)

        function = (lambda key: finish(work(key))) if self._blocking else work
        for hook in (self._agent.hooks.unknown, None):
            try:
                await wait(turn.run(call, function, repeatable=offer.repeatable))
                return None
            except Exception as error:
                if not began and isinstance(error, OutcomeUnknown):
                    await self._hook(hook, error)
                elif not began or (ended and isinstance(error, StorageError | TurnLost)):
                    raise
                elif ended:
                    return f"The tool ran, but its result and changes were not stored. {error}"
                else:
                    return f"The tool failed. {type(error).__name__}: {error}"
        return _UNKNOWN


def _result(call: ToolCall, text: str, *, is_error: bool = False) -> Message:
    result = ToolResult(call.id, text, name=call.name, is_error=is_error)
    return Message("tool", (result,), name=call.name)


def _no_answer(completion: Completion) -> ModelError:
    if completion.stop == "refused":
        return ModelError("The model refused to answer.", kind="refused")
    if completion.stop == "cut_off":
        return ModelError("The model was cut off. Raise its max_tokens.", kind="cut_off")
    if completion.message.tool_calls:
        return ModelError("The model went on calling tools. Raise max_rounds, or ask again.")
    return ModelError("The model gave an empty answer.", kind="empty")
