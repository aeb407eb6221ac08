"""Times things side by side, so that a drift in the machine's speed falls on all alike."""

import gc
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

ROUNDS = 10
PATIENCE = 1.0  # seconds for one trial in one round, after which a slow one gives fewer samples

Key = TypeVar("Key", bound=Hashable)
Summary = dict[str, float]


@dataclass(frozen=True)
class Trial:
    """`sample` gives seconds. `settle` ends what it left running, which would slow the next."""

    sample: Callable[[], float]
    settle: Callable[[], object] = lambda: None


def timed(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def interleave(trials: Mapping[Key, Trial], samples: int) -> dict[Key, Summary]:
    for trial in trials.values():
        trial.sample()  # loads indexes and opens connections
        trial.settle()
    # Otherwise each system's collections would walk all the objects that the others hold.
    gc.collect()
    gc.freeze()
    seconds: dict[Key, list[float]] = {key: [] for key in trials}
    for _ in range(ROUNDS):
        for key, trial in trials.items():
            spent = 0.0
            for _ in range(max(samples // ROUNDS, 1)):
                seconds[key].append(trial.sample())
                if (spent := spent + seconds[key][-1]) > PATIENCE:
                    break
            trial.settle()
    gc.unfreeze()
    return {key: summarize(each) for key, each in seconds.items()}


def summarize(seconds: list[float]) -> Summary:
    """In milliseconds."""
    p50, p95 = 1000 * np.percentile(seconds, [50, 95])
    return {"p50": float(p50), "p95": float(p95), "samples": len(seconds)}
