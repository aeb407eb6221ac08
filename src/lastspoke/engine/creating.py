"""Creates a conversation before its first message, or after the model of another."""

from dataclasses import replace

from lastspoke.engine.scope import Opening, Scope
from lastspoke.operation import Operation, stop_if_cancelled
from lastspoke.store import fronts, owners
from lastspoke.store.conversations import Row
from lastspoke.store.dialect import Transaction


def create(scope: Scope) -> Operation[bool]:
    """False if it exists already."""
    system = yield from scope.system()
    with scope.transaction() as tx:
        owner = owners.lock_or_create(tx, scope.user)
        stop_if_cancelled()
        if scope.find(tx):
            return False
        scope._create(tx, owner.id, system)
    scope.engine.worker.wake()
    return True


def opening_like(tx: Transaction, row: Row, *, prompt: bool) -> Opening:
    """So that talk which goes on elsewhere is learned from, and kept, no more than it was there."""
    opening = Opening(
        budget=row.budget, learn=bool(row.learn), notebooks=row.notebooks, retain=row.retain
    )
    if not prompt:
        return opening
    front = fronts.read(tx, row.key, row.last_front)
    return replace(opening, system=front.system, examples=front.examples, agent=front.agent)
