"""A context before repair: its pieces, what was left out, and the budget that it answers to."""

import json
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

from lastspoke.context.piece import Piece, message_piece, total
from lastspoke.context.repair import Repaired, repair
from lastspoke.errors import BudgetTooSmall
from lastspoke.formats.tools import Tool
from lastspoke.messages.message import say, without_reasoning
from lastspoke.messages.tokens import Counter


@dataclass(frozen=True)
class Budget:
    """How many tokens a request may take, how they are counted, and the schemas that share them."""

    tokens: int
    count: Counter
    tools: Sequence[Tool] = ()

    @cached_property
    def tool_pieces(self) -> list[Piece]:
        schemas = (say("system", json.dumps(tool.given, ensure_ascii=False)) for tool in self.tools)
        return [message_piece("tools", each, self.count, "a tool's schema") for each in schemas]

    def too_small(self, needed: int) -> BudgetTooSmall:
        needed += total(self.tool_pieces)
        return BudgetTooSmall(
            f"The system prompt, tool schemas and current input need {needed:,} tokens "
            f"and the budget is {self.tokens:,}. Raise the budget or shorten them."
        )


@dataclass(frozen=True)
class Draft:
    pieces: Sequence[Piece]
    left_out: Sequence[Piece]
    wants_reply: bool
    budget: Budget

    @cached_property
    def repaired(self) -> Repaired:
        return repair(self.pieces, self.budget.count, wants_reply=self.wants_reply)

    @property
    def tokens(self) -> int:
        return total(self.repaired.pieces) + total(self.budget.tool_pieces)


def drop_reasoning(pieces: Sequence[Piece], seqs: Container[int], count: Counter) -> list[Piece]:
    note = "reasoning left out, as the prompt before it has changed"
    return [
        piece.changed(without_reasoning(piece.message), count, note)
        if piece.layer in ("turn", "added") and piece.message.seq in seqs
        else piece
        for piece in pieces
    ]
