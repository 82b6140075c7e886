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
_NOISE = 0.002
_TRIALS_AN_AXIS = 6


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
        lists = self.holdout.blended_lists(self.state, self.vectors, blend, self.links, include_seen)
        return float(self.holdout.ndcg(lists, include_seen).mean())

    def typical_score(self, blend: Blend, with_factors: bool) -> float:
        vectors = self.vectors if with_factors else self.vectors.map(np.zeros_like)
        return float(self.holdout.blended_lists(self.state, vectors, blend, self.links).scores.mean()) or 1.0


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
        unit, horizon = first.typical_score(Blend(), True), first.holdout.horizon
        axes = dict[str, Axis]()
        values = dict[str, Callable[[Point], object]]()
        if horizon:
            hit = first.typical_score(Blend(trend_half_life=horizon / 2), False)
            axes |= {"trend": Axis(0.5, 0.5, 0, 2), "trend_half_life": Axis(-1, -1, -6, 3)}
            axes |= {"popularity_weight": Axis(0, 2, 0, 10)} if options.trend else {}
            values["trend"] = lambda at: rounded(at["trend"])
            values["trend_half_life"] = lambda at: trend_half_life_at(horizon, at["trend_half_life"])
            values["popularity_weight"] = lambda at: _weight(unit / hit, at["popularity_weight"])
        if first.links:
            ratio = unit / first.typical_score(Blend(neighbour_weight=1, half_life=Blend.of(options).half_life), False)
            usual = first.holdout.ratings.count / first.holdout.ratings.items.effective_size
            axes |= {"neighbour_weight": Axis(2, 1, 0, 8), "neighbour_tilt": Axis(0, 0.15, -0.6, 0.6)}
            values["neighbour_tilt"] = lambda at: round(at["neighbour_tilt"], 2)
            # Divided by what the tilt does to a usual item, so that the two axes don't pull at each other.
            values["neighbour_weight"] = lambda at: _weight(
                ratio / usual ** at.get("neighbour_tilt", Blend.of(options).neighbour_tilt), at["neighbour_weight"]
            )
        chosen = self._maximise(options, axes, values, False)
        if first.links and options.neighbour_weight == "auto":
            plain = replace(chosen, neighbour_weight=0.0)
            chosen = chosen if self._score(chosen, False) > _WORTHWHILE * self._score(plain, False) else plain
        sample = first.holdout.sample
        if sample.events is None:
            return chosen
        if len(sample.events.ratings.values) == len(sample.seen.ratings.values):  # Nobody has anything twice.
            return chosen
        axes = {"repeat_weight": Axis(3, 2, 0, 12), "repeat_half_life": Axis(1, 1.5, 0, 6)}
        values = {
            "repeat_weight": lambda at: _weight(unit, at["repeat_weight"]),
            "repeat_half_life": lambda at: half_life_at(first.holdout.ratings.ages, at["repeat_half_life"]),
        }
        return self._maximise(chosen, axes, values, True)

    def _maximise(
        self, options: Als, axes: dict[str, Axis], values: dict[str, Callable[[Point], object]], include_seen: bool
    ) -> Als:
        def options_at(point: Point) -> Als:
            return Als.pick(vars(options) | {name: values[name](point) for name in point})

        axes = {name: axis for name, axis in axes.items() if getattr(options, name) == "auto"}
        if not axes:
            return options
        budget = _TRIALS_AN_AXIS * len(axes)
        tried = maximise(lambda point: self._score(options_at(point), include_seen), axes, lambda done: done >= budget)
        middle = middle_of_the_best(tried, _NOISE)
        return options_at({name: round(8 * at / axes[name].step) * axes[name].step / 8 for name, at in middle.items()})

    def _score(self, options: Als, include_seen: bool) -> float:
        key = Blend.of(options), include_seen
        if key not in self._scores:
            self._scores[key] = float(np.mean([fold.ndcg(*key) for fold in self.folds]))
            self.table.append(vars(key[0]) | {"include_seen": include_seen, f"ndcg@{TOP}": self._scores[key]})
        return self._scores[key]


def _weight(unit: float, position: float) -> float:
    """A weight that is 0 at position 0, about `unit` at 2, and doubles with each further step."""
    return rounded(unit * (2**position - 1) / 4)
