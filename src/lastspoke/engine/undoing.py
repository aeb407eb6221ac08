"""Takes out of state what forgotten messages put there."""

from collections.abc import Callable, Container, Sequence

from lastspoke.context.explanation import describe
from lastspoke.messages.message import Message
from lastspoke.state.undo import Blame, undo
from lastspoke.state.values import same
from lastspoke.store import conversations, states
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction
from lastspoke.store.states import OF_USER, Origin

_SHORTEST_QUOTE = 4


def undo_messages(
    tx: Transaction, row: Row, turns: Container[int], gone: Sequence[Message]
) -> None:
    """Undoes all that their turns changed, and what `update_state` has copied from them."""
    texts = [(message.seq, describe(message)) for message in gone]

    def blame(origin: Origin) -> Blame | None:
        if origin.conversation != row.number:
            return None
        if origin.turn is not None:
            return _everything if origin.turn in turns else None
        return lambda value: (
            value is not None
            and len(str(value)) >= _SHORTEST_QUOTE
            and any(seq <= origin.after_seq and str(value) in text for seq, text in texts)
        )

    _undo(tx, row.key, blame)
    _undo(tx, (row.owner, OF_USER), blame)


def undo_conversation(tx: Transaction, row: Row) -> None:
    """Its own state goes with it, so this is about the user's."""
    _undo(tx, (row.owner, OF_USER), lambda o: _everything if o.conversation == row.number else None)


def _everything(value: object) -> bool:
    return True


def _undo(tx: Transaction, key: tuple[int, int], blame: Callable[[Origin], Blame | None]) -> None:
    versions = states.history(tx, key)
    fields = [each.values.fields for each in versions]
    for at in reversed(range(len(versions))):
        if blamed := blame(versions[at].origin):
            before, change = fields[at - 1] if at else {}, fields[at : at + 1]
            if not same(undo(before, change, blamed), change):
                fields[at:] = undo(before, fields[at:], blamed)
    rewritten = False
    for version, undone in zip(versions, fields, strict=True):
        if not same(undone, version.values.fields):
            states.rewrite(tx, key, version.number, version.values._replace(fields=undone))
            rewritten = True
    for row in conversations.all_of(tx, key[0]) if rewritten else ():
        # A running turn has the old values in memory. Resumed, it reads the new ones.
        if row.holder and key[1] in (OF_USER, row.number):
            conversations.release_lease(tx, row.key, row.holder)
