"""Creates a conversation with nothing in it."""

from lastspoke.engine.scope import Scope
from lastspoke.operation import Operation, stop_if_cancelled
from lastspoke.store import owners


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
