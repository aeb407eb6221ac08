"""State as it is stored, and changes to it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lastspoke.messages import codec
from lastspoke.messages.parts import Json


class Values(NamedTuple):
    """It names its hidden fields, so that an instance without the class hides them too."""

    fields: Json
    hidden: Sequence[str] = ()

    @property
    def shown(self) -> Json:
        return {name: value for name, value in self.fields.items() if name not in self.hidden}


def same(one: object, other: object) -> bool:
    """As ==, except that True is not 1."""
    return one == other and codec.pack(one) == codec.pack(other)


def carry_over(stored: Any, before: Any, after: Any) -> Any:
    """Applies to `stored` the change from `before` to `after`.

    Those two are one class's view of it. What that class does not know is in neither, and survives.
    """
    if isinstance(stored, dict) and isinstance(before, dict) and isinstance(after, dict):
        changed = {
            key: carry_over(stored[key], before[key], value)
            if key in stored and key in before
            else value
            for key, value in after.items()
        }
        return changed | {k: v for k, v in stored.items() if k not in before and k not in after}
    if same(before, after):
        return stored
    lists = all(isinstance(each, list) for each in (stored, before, after))
    if not lists or len(stored) != len(before):
        return after
    originals = {codec.pack(seen): whole for seen, whole in zip(before, stored, strict=True)}
    kept = set(map(codec.pack, after))

    def item(at: int, value: Any) -> Any:
        if (packed := codec.pack(value)) in originals:
            return originals[packed]
        edited = len(after) >= len(before) > at and codec.pack(before[at]) not in kept
        return carry_over(stored[at], before[at], value) if edited else value

    return [item(at, value) for at, value in enumerate(after)]


def undo(before: Any, after: Any, later: Any, blamed: Callable[[object], bool]) -> Any:
    """`later` without the `blamed` values that the change from `before` to `after` brought in.

    What has been replaced outright since then stays.
    """
    if same(before, after):
        return later
    if isinstance(before, dict) and isinstance(after, dict) and isinstance(later, dict):
        brought = {
            key
            for key in after.keys() - before.keys()
            if blamed(key) or any(map(blamed, _leaves(after[key])))
        }
        return {
            key: undo(before[key], after[key], value, blamed)
            if key in before and key in after
            else value
            for key, value in later.items()
            if key not in brought
        }
    added = set(filter(blamed, _leaves(after))) - set(_leaves(before))

    def holds_some(value: Any) -> bool:
        return any(
            leaf == each or (isinstance(leaf, str) and isinstance(each, str) and each in leaf)
            for leaf in _leaves(value)
            for each in added
        )

    if same(later, after) and blamed(None):
        return before
    if isinstance(before, list) and isinstance(later, list):
        return [item for item in later if item in before or not holds_some(item)]
    return before if holds_some(later) else later


def _leaves(value: Any) -> Iterator[object]:
    """The texts and numbers in it."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value not in (None, "") and not isinstance(value, bool):
        yield value
