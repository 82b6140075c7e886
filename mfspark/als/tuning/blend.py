"""Choosing the weights of the terms that lists add to the factors, on held-out rows. No trial here needs a fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from mfspark.als.holdout import TOP, RankingHoldout
from mfspark.als.neighbours import build_graph, neighbours_for
from mfspark.als.state import State
from mfspark.als.tuning.compass import Axis, Point, maximise, middle_of_the_best
from mfspark.als.tuning.scales import half_life_at, rounded, trend_half_life_at
from mfspark.engines.shards import Shards
from mfspark.json_types import Json
from mfspark.kernels.blending import Links
from mfspark.options.als import Als
from mfspark.scoring.blend import Blend

_WORTHWHILE = 1.005  # A term has to beat the lists without it by more than chance would.
_WITH_ALL_ROWS = 1.7  # Co-occurrence counts gain more from the held-out rows than the factors do.
_NOISE = 0.002
_TRIALS_AN_AXIS = 5

_Values = dict[str, Callable[[Point], object]]
"""For some options, their value at a point of the search."""


@dataclass
class _Fold:
    """One holdout with factors that have not seen it, and the links from its sample to its items."""

    holdout: RankingHoldout
    state: State
    links: Shards[Links] | None

    @functools.cached_property
    def vectors(self) -> Shards[np.ndarray]:
        return self.holdout.user_vectors(self.state)

    def ndcg(self, blend: Blend, include_seen: bool) -> float:
        lists = self.holdout.blended_lists(self.state, self.vectors, blend, self._links_of(blend), include_seen)
        return float(self.holdout.ndcg(lists, include_seen).mean())

    def typical_score(self, blend: Blend, with_factors: bool) -> float:
        vectors = self.vectors if with_factors else self.vectors.map(np.zeros_like)
        return float(self.holdout.blended_lists(self.state, vectors, blend, self._links_of(blend)).scores.mean()) or 1.0

    def _links_of(self, blend: Blend) -> Shards[Links] | None:
        return self.links if blend.neighbour_weight else None


@dataclass
class BlendSearch:
    """The search over some folds, with a `table` of its trials."""

    folds: list[_Fold]
    table: list[Json] = field(default_factory=list)
    _scores: dict[tuple[Blend, bool], float] = field(default_factory=dict)

    @classmethod
    def of(cls, holdouts: list[RankingHoldout], states: list[State], options: Als) -> "BlendSearch":
        """The search for some holdouts' factors. It builds their neighbours, unless the options leave those out."""

        def links(holdout: RankingHoldout) -> Shards[Links] | None:
            if not options.neighbours or not options.neighbour_weight:
                return None
            most = neighbours_for(holdout.ratings.items.size, options.neighbours)
            return holdout.links(build_graph(holdout.ratings, most, options.seed))

        return cls([_Fold(one, state, links(one)) for one, state in zip(holdouts, states, strict=True)])

    def choose(self, options: Als) -> Als:
        """The options with a value for each `auto` of the blend."""
        first = self.folds[0]
        unit, sample = first.typical_score(Blend(), True), first.holdout.sample
        if first.holdout.horizon:
            options = self._with_trends(options, unit, first.holdout.horizon)
        if first.links:
            options = self._with_neighbours(options, unit)
        if sample.events and len(sample.events.ratings.values) > len(sample.seen.ratings.values):
            axes = {"repeat_weight": Axis(3, 2, 0, 12), "repeat_half_life": Axis(1, 1.5, 0, 6)}
            values: _Values = {
                "repeat_weight": lambda at: _weight(unit, at["repeat_weight"]),
                "repeat_half_life": lambda at: half_life_at(first.holdout.ratings.ages, at["repeat_half_life"]),
            }
            options = self._maximise(options, axes, values, include_seen=True)
        return options

    def _with_trends(self, options: Als, unit: float, horizon: float) -> Als:
        hit = self.folds[0].typical_score(Blend(trend_half_life=horizon / 2), False)
        axes = {"trend_half_life": Axis(-1, -1, -6, 3), "trend": Axis(0.5, 0.5, 0, 2)}
        axes |= {"popularity_weight": Axis(0, 2, 0, 10)} if options.trend else {}
        values: _Values = {
            "trend": lambda at: rounded(at["trend"]),
            "trend_half_life": lambda at: trend_half_life_at(horizon, at["trend_half_life"]),
            "popularity_weight": lambda at: _weight(unit / hit, at["popularity_weight"]),
        }
        return self._maximise(options, axes, values)

    def _with_neighbours(self, options: Als, unit: float) -> Als:
        first, given = self.folds[0], Blend.of(options)
        ratio = unit / first.typical_score(Blend(neighbour_weight=1, half_life=given.half_life), False)
        usual = first.holdout.ratings.count / first.holdout.ratings.items.effective_size
        axes = {"neighbour_weight": Axis(1, 1, 0, 8), "neighbour_tilt": Axis(0, 0.15, -0.45, 0.45)}

        def weight_at(point: Point) -> float:
            # Divided by what the tilt does to a usual item, so that the two axes don't pull at each other.
            return _weight(
                ratio / usual ** point.get("neighbour_tilt", given.neighbour_tilt), point["neighbour_weight"]
            )

        values: _Values = {"neighbour_weight": weight_at, "neighbour_tilt": lambda at: round(at["neighbour_tilt"], 2)}
        if options.neighbour_weight != "auto":
            return self._maximise(options, axes, values)
        plain, light = (replace(options, neighbour_weight=weight_at({"neighbour_weight": at})) for at in (0, 1))
        if self._score(light) <= self._score(plain):
            return plain
        chosen = self._maximise(options, axes, values)
        if self._score(chosen) <= _WORTHWHILE * self._score(plain):
            return plain
        return replace(chosen, neighbour_weight=rounded(_WITH_ALL_ROWS * Blend.of(chosen).neighbour_weight))

    def _maximise(self, options: Als, axes: dict[str, Axis], values: _Values, include_seen: bool = False) -> Als:
        def options_at(point: Point) -> Als:
            return Als.pick(vars(options) | {name: values[name](point) for name in point})

        axes = {name: axis for name, axis in axes.items() if getattr(options, name) == "auto"}
        if not axes:
            return options
        budget = _TRIALS_AN_AXIS * len(axes)
        tried = maximise(lambda point: self._score(options_at(point), include_seen), axes, lambda done: done >= budget)
        middle = middle_of_the_best(tried, _NOISE)
        return options_at({name: round(8 * at / axes[name].step) * axes[name].step / 8 for name, at in middle.items()})

    def _score(self, options: Als, include_seen: bool = False) -> float:
        key = Blend.of(options), include_seen
        if key not in self._scores:
            self._scores[key] = float(np.mean([fold.ndcg(*key) for fold in self.folds]))
            self.table.append(vars(key[0]) | {"include_seen": include_seen, f"ndcg@{TOP}": self._scores[key]})
        return self._scores[key]


def _weight(unit: float, position: float) -> float:
    """A weight that is 0 at position 0, about `unit` at 2, and doubles with each further step."""
    return rounded(unit * (2**position - 1) / 4)
