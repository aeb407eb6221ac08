"""Takes one change out of a state's later versions."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any, TypeAlias

from lastspoke.messages import codec
from lastspoke.state.values import same

Blame: TypeAlias = Callable[[object], bool]
"""Whether a text or number has to go. Given None, it says whether the whole change does."""

_Id: TypeAlias = tuple[bytes, int]

_DROPPED = object()


def undo(before: Any, versions: Sequence[Any], blamed: Blame) -> list[Any]:
    """`versions` without what the first of them changed, for as long as that lasted in them."""
    after = versions[0]
    if same(before, after):
        return list(versions)
    if isinstance(after, dict | list) and type(before) is type(after):
        run = list(takewhile(lambda each: type(each) is type(after), versions))
        undone = (_undo_keys if isinstance(after, dict) else _undo_items)(before, run, blamed)
    else:
        added = set(filter(blamed, _leaves(after, keys=True))) - set(_leaves(before, keys=True))

        def lasts(value: Any) -> bool:
            return (same(value, after) and blamed(None)) or _holds(value, added)

        undone = [before for _ in takewhile(lasts, versions)]
    return [*undone, *versions[len(undone) :]]


def _undo_keys(before: Any, versions: Sequence[Any], blamed: Blame) -> list[Any]:
    undone = [dict(each) for each in versions]
    for key, value in versions[0].items():
        run = undone[: next((n for n, each in enumerate(undone) if key not in each), None)]
        if key in before:
            values = undo(before[key], [each[key] for each in run], blamed)
            for each, earlier in zip(run, values, strict=True):
                each[key] = earlier
        elif any(map(blamed, _leaves({key: value}, keys=True))):
            for each in run:
                del each[key]
    return undone


def _undo_items(before: Any, versions: Sequence[Any], blamed: Blame) -> list[Any]:
    """The items that the change added or edited are followed through their later edits."""
    previous, earlier, undone = _by_identity(before), dict[object, Any](), []
    for number, version in enumerate(versions):
        items = _by_identity(version)
        for id, was in _new_items(previous, items).items():
            if number == 0 and any(map(blamed, [None, *_leaves(items[id], keys=True)])):
                earlier[id] = previous[was] if was else _DROPPED
            elif was in earlier:
                earlier[id] = earlier[was]
        earlier = {id: item for id, item in earlier.items() if id in items}
        kept = (earlier.get(id, item) for id, item in items.items())
        undone.append([each for each in kept if each is not _DROPPED])
        previous = items
    return undone


def _new_items(old: dict[_Id, Any], new: dict[_Id, Any]) -> dict[_Id, _Id | None]:
    """Each with the item that it is an edit of: one that has vanished, and shares most words."""
    added: dict[_Id, _Id | None] = {id: None for id in new if id not in old}
    vanished = {id: _words(old[id]) for id in old if id not in new}
    pairs = [
        (sum(_holds(new[id], {word}) for word in words), id, was)
        for was, words in vanished.items()
        for id in added
    ]
    for shared, id, was in sorted(pairs, reverse=True):
        if shared and added[id] is None and was in vanished:
            added[id] = was
            del vanished[was]
    return added


def _by_identity(items: Sequence[Any]) -> dict[_Id, Any]:
    """Equal items are told apart by counting them."""
    seen: dict[bytes, int] = {}
    found = {}
    for item in items:
        packed = codec.pack(item)
        seen[packed] = seen.get(packed, 0) + 1
        found[packed, seen[packed]] = item
    return found


def _words(item: Any) -> set[object]:
    texts: set[object] = {leaf for leaf in _leaves(item) if isinstance(leaf, str)}
    return texts or set(_leaves(item, keys=True))


def _holds(value: Any, wanted: set[object]) -> bool:
    return any(
        leaf == each or (isinstance(leaf, str) and isinstance(each, str) and each in leaf)
        for leaf in _leaves(value, keys=True)
        for each in wanted
    )


def _leaves(value: Any, *, keys: bool = False) -> Iterator[object]:
    """The texts and numbers in it."""
    if isinstance(value, dict):
        yield from value if keys else ()
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each, keys=keys)
    elif value not in (None, "") and not isinstance(value, bool):
        yield value
