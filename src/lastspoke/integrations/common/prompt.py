"""A context, taken apart so that a framework can put it around its own prompt."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import TypeVar

from lastspoke.aio.conversation import AsyncConversation
from lastspoke.context.context import Context
from lastspoke.context.piece import BESIDE_INPUT, DIALOGUE, Layer, Piece, to_messages
from lastspoke.context.repair import CONTINUE, START, clean, missing_result
from lastspoke.context.rounds import find_rounds
from lastspoke.engine.scope import Scope
from lastspoke.errors import BudgetTooSmall
from lastspoke.integrations.common.translation import Translation
from lastspoke.messages.message import Message, has_reasoning, say
from lastspoke.turn import Turn

Item = TypeVar("Item")


@dataclass(frozen=True)
class Prompt:
    instructions: str  # the conversation's own system prompt, if it has one
    briefing: str
    lead: Sequence[Message]  # the examples and the summary
    dialogue: Sequence[Message]  # the window, the input and the turn so far
    input: Message | None
    memory: str  # what was recalled, and the state
    whole: bool  # whether the dialogue goes back to the conversation's start

    @classmethod
    def of(cls, context: Context) -> "Prompt":
        draft = context._draft.unshared()

        def pieces(*layers: Layer) -> list[Piece]:
            return [piece for piece in draft.pieces if piece.layer in layers]

        def text(*layers: Layer) -> str:
            said = (part for each in to_messages(pieces(*layers)) for part in each.parts)
            return "\n\n".join(Message("user", (part,)).text for part in said)

        asked = [piece.message for piece in pieces("input") if piece.message.role == "user"]
        cut = pieces("summary") or any(piece.layer == "window" for piece in draft.left_out)
        return cls(
            instructions=text("system"),
            briefing=text("briefing"),
            lead=[*_paired(pieces("examples")), *to_messages(pieces("summary"))],
            dialogue=_paired(pieces(*DIALOGUE)),
            input=asked[-1] if asked else None,
            memory=text(*BESIDE_INPUT),
            whole=not cut,
        )

    def system(self, *theirs: str) -> str:
        """What to add to the framework's instructions, which may hold the conversation's own."""
        own = "" if self.instructions in "\n\n".join(theirs) else self.instructions
        return "\n\n".join(filter(None, [own, self.briefing]))

    def items(self, translation: Translation[Item], model: str) -> list[Item]:
        """All of a request but its instructions."""
        messages = [*self.lead, *self.dialogue]
        if binds_reasoning(model):
            messages = list(map(_as_the_context_left_it, messages))
        at = next((n for n, each in enumerate(messages) if each is self.input), len(messages))
        before, rest = write(translation, messages[:at]), write(translation, messages[at:])
        if self.memory and rest:
            rest[0] = translation.with_memory(rest[0], self.memory)
        elif not rest and (self.memory or not messages or messages[-1].role == "assistant"):
            cue = (CONTINUE if messages else START).text
            rest = translation.write([say("user", f"{self.memory}\n\n{cue}".lstrip())])
        greeted = messages and messages[0].role == "assistant"
        return [*translation.write([START] if greeted else []), *before, *rest]


def of_turn(turn: Turn) -> Prompt:
    budgets = _budgets(turn._scope)
    while True:
        with suppress(BudgetTooSmall):
            return Prompt.of(turn.context(budget=next(budgets)))


async def of_conversation(chat: AsyncConversation, query: str) -> Prompt:
    """The input is not passed, as the framework may or may not have stored it by now."""
    budgets = _budgets(chat.blocking._scope)
    while True:
        with suppress(BudgetTooSmall):
            return Prompt.of(await chat.context(query=query, budget=next(budgets)))


def _budgets(scope: Scope) -> Iterator[int | None]:
    """A framework would send an input of any size, so one that does not fit gets more room."""
    yield None
    yield from (scope.opening.budget << doubling for doubling in count(1))


def write(translation: Translation[Item], messages: Sequence[Message]) -> list[Item]:
    """For a model: the framework's own items as they came, and others' made fit to send."""
    return translation.write(m if translation.is_own(m) else clean(m) for m in messages)


def binds_reasoning(model: str) -> bool:
    """Claude refuses its own reasoning once anything before it has changed, as memory does."""
    return any(name in model.lower() for name in ("anthropic", "claude"))


def _as_the_context_left_it(message: Message) -> Message:
    """Where the context has dropped reasoning, the framework's item would bring it back."""
    stale = message.role == "assistant" and not has_reasoning(message)
    return replace(message, raw=None) if stale else message


def _paired(pieces: Sequence[Piece]) -> list[Message]:
    """Each call followed by its one result. Unlike a full repair, this renames nothing."""
    messages: list[Message] = []
    for each in find_rounds(pieces):
        said = [pieces[at].message for at in each.said]
        if said[0].role == "tool":
            continue
        calls = [call for message in said for call in message.tool_calls]
        messages += said
        messages += (
            missing_result(call) if at is None else pieces[at].message
            for call, at in zip(calls, each.results, strict=True)
        )
    return messages
