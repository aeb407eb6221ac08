"""Where an application steps into an agent's turn."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from lastspoke.errors import InvalidInput


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Each function is given the conversation and the turn, and may be a coroutine function.

    They run once the input is stored. If one raises, so does the agent, and the turn can resume.
    """

    extra: Callable[[Any, Any], Any] | None = None
    """Gives text, or a list of texts, for this turn only."""
    keep: Callable[[Any, Any], Any] | None = None
    """The same, but it is stored, so later turns see it too."""
    recall: Callable[[Any, Any], Any] | None = None
    """Gives hits or texts, best first, in place of lastspoke's own search."""
    recall_in: Literal["input", "system"] = "input"
    context: Callable[[Any, Any, Any], Any] | None = None
    """Is also given each request's context, and gives one or messages to send instead, or None."""
    unknown: Callable[[Any, Any, Any], Any] | None = None
    """Is also given the `OutcomeUnknown` of a tool that a crash cut short, and may resolve it."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name != "recall_in" and value is not None and not callable(value):
                raise InvalidInput(f"The {field.name} hook must be a function.")
        if self.recall_in not in ("input", "system"):
            raise InvalidInput('recall_in must be "input" or "system".')
