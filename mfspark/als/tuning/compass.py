"""A compass search: step along one axis at a time, go on while it pays, and halve the steps when nothing does.

It suits warm-started trials, since each point is next to the best so far, and it needs fewer trials than a
sampler does to learn a surface with one broad peak.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

Point = dict[str, float]

_FINEST = 1 / 16


class Axis(NamedTuple):
    """One dimension of the search: where it starts, its first step, and its bounds."""

    start: float
    step: float
    """The step's sign is the direction to try first."""
    low: float
    high: float


def maximise(
    score: Callable[[Point], float], axes: dict[str, Axis], spent: Callable[[int], bool]
) -> list[tuple[Point, float]]:
    """Call `score` on ever better points until their number has `spent` the budget. Returns them, with scores."""
    point = {name: axis.start for name, axis in axes.items()}
    steps, best, fineness = {name: axis.step for name, axis in axes.items()}, score(point), 1.0
    tried = [(point, best)]

    def advance(name: str, step: float) -> bool:
        nonlocal point, best
        moved = {**point, name: min(max(point[name] + step, axes[name].low), axes[name].high)}
        if spent(len(tried)) or any(moved == other for other, _ in tried):
            return False
        tried.append((moved, reached := score(moved)))
        if reached <= best:
            return False
        point, best = moved, reached
        return True

    while fineness >= _FINEST and not spent(len(tried)):
        before = point
        for name in axes:
            if not advance(name, steps[name] * fineness):
                steps[name] = -steps[name]
            while advance(name, steps[name] * fineness):
                pass
        if point == before:
            fineness /= 2
    return tried


def middle_of_the_best(tried: list[tuple[Point, float]], noise: float) -> Point:
    """The middle of the points whose scores are within about `noise` of the best, as any of them may be the best."""
    best = max(score for _, score in tried)
    weights = [math.exp((score - best) / (noise * abs(best) or 1)) for _, score in tried]
    return {
        name: sum(w * point[name] for w, (point, _) in zip(weights, tried, strict=True)) / sum(weights)
        for name in tried[0][0]
    }
