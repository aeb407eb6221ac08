"""State that belongs to one process: threads, locks and connections do not survive a fork."""

import os
import weakref
from abc import ABC, abstractmethod


class PerProcess(ABC):
    """Calls `_reset` when constructed, and again in every forked child."""

    def __init__(self) -> None:
        self._reset()
        _instances.add(self)

    @abstractmethod
    def _reset(self) -> None: ...


_instances: weakref.WeakSet[PerProcess] = weakref.WeakSet()


def _reset_all() -> None:
    for instance in list(_instances):
        instance._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
