"""A compass search: step along one axis at a time, go on while it pays, and halve the steps when nothing does.

It suits warm-started trials, since each point is next to the best so far, and it needs fewer trials than a
sampler does to learn a surface with one broad peak.
"""

from collections.abc import Callable
from typing import NamedTuple

Point = dict[str, float]

_FINEST = 1 / 16


class Axis(NamedTuple):
    start: float
    step: float
    """Its sign is the direction to try first."""
    low: float
    high: float


def maximise(score: Callable[[Point], float], axes: dict[str, Axis], spent: Callable[[], bool]) -> None:
    """Call `score` on ever better points until the budget is `spent`."""
    point = {name: axis.start for name, axis in axes.items()}
    steps, tried = {name: axis.step for name, axis in axes.items()}, [point]
    best, fineness = score(point), 1.0

    def advance(name: str, step: float) -> bool:
        nonlocal point, best
        moved = {**point, name: min(max(point[name] + step, axes[name].low), axes[name].high)}
        if moved in tried or spent():
            return False
        tried.append(moved)
        if (reached := score(moved)) <= best:
            return False
        point, best = moved, reached
        return True

    while fineness >= _FINEST and not spent():
        before = point
        for name in axes:
            if not advance(name, steps[name] * fineness):
                steps[name] = -steps[name]
            while advance(name, steps[name] * fineness):
                pass
        if point == before:
            fineness /= 2
