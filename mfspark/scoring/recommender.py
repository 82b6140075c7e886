"""The lists of one block of users: from the model, by fold-in, or by popularity."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import RatingBlock
from mfspark.data.ids import IdIndex, as_ids
from mfspark.objective.prior_means import pick_features
from mfspark.options.als import Recommend
from mfspark.scoring.blended import Graph
from mfspark.scoring.explanations import Explainer
from mfspark.scoring.fold_in import FoldIn
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.registry import SCORERS, Slab
from mfspark.scoring.scorer import Queries, Scorer, SlabbedScorer
from mfspark.topk.heaps import TopK, merged
from mfspark.topk.inner_products import query_batches

SOURCES = ("model", "fold-in", "popular")
MODEL, FOLD_IN, POPULAR = range(3)


class Recommendations(NamedTuple):
    """Some users, the source of each one's list, what the scorers were told about them, and the lists."""

    users: IdIndex
    sources: np.ndarray
    histories: RatingBlock
    """The part of their histories that the factors of their lists learn from."""
    queries: Queries
    lists: TopK


@dataclass(kw_only=True)
class BlockRecommender:
    """Makes lists for the users of one block, and counts what it met on the way."""

    model: AlsMetadata
    options: Recommend
    user_factors: pa.Table
    events: RatingBlock
    """The block's histories before repeats are merged, with NaN for an item that is seen but not rated."""
    item_slabs: list[pa.Table]
    graph: Graph = ()
    candidates: pa.Array | None = None
    scores_blank_users: bool = False
    """Whether a user whose scores are all 0 is listed by them anyway, as in MLlib."""
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        model, objective, items = self.model, self.model.objective, self.events.column_ids
        self.item_slabs = [
            slab.set_column(0, "id", as_ids(whole(slab["id"]), items.values.type, "id")) for slab in self.item_slabs
        ]
        self.history = self.events.merged(objective.loss.repeats, skips_gaps=True)
        self._blended, self._scorers = model.is_blended(self.options.by), dict[str, Scorer]()
        self._fold_in, self._pick_fold_in = (
            FoldIn(one, self.item_slabs, items) for one in (model.codec, model.pick_codec)
        )
        self._known = self.knows(items)
        self._model_users, codes = IdIndex.encode(whole(self.user_factors["id"]))
        self._features = factor_matrix(self.user_factors["features"], objective.rank, self.user_factors["bias"])
        self._picks = factor_matrix(self.user_factors[model.pick_codec.column], model.pick_codec.objective.rank)
        # A user with nothing but zeros has no taste, and all their scores are 0 or rounding.
        blank = ~self._features.any(1) | (self.user_factors["count"].fill_null(1).to_numpy() == 0)
        blank &= not (objective.loss.has_biases or self.scores_blank_users)
        self._model_rows = np.append(np.where(blank, -1, np.arange(len(codes)))[np.argsort(codes)], -1)

    def knows(self, items: IdIndex) -> np.ndarray:
        """Which of the items the model has."""
        found = np.zeros(len(items) + 1, bool)
        for slab in self.item_slabs:
            found[items.find(whole(slab["id"]))] = True
        return found[:-1]

    def everyone(self) -> IdIndex:
        """The block's users who are in the model or have a history."""
        return IdIndex.union([self._model_users.values, self.history.ids.values], self._model_users.values.type)[0]

    def scorer(self, name: str) -> Scorer:
        """One of the registered scorers, over the candidates."""

        def make(slab: pa.Table) -> Scorer:
            allowed = slab if self.candidates is None else slab.filter(pc.is_in(slab["id"], self.candidates))
            return SCORERS[name](self._slab(allowed))

        if name not in self._scorers:
            self._scorers[name] = SlabbedScorer(make, self.item_slabs)
        return self._scorers[name]

    def recommend(self, users: IdIndex) -> Iterator[Recommendations]:
        """The users' lists, in batches that fit in memory."""
        personal, fallback = "picks" if self._blended else "rating", "recent" if self.model.has_trends else "popular"
        for batch in query_batches(len(users), self.options.top):
            some = users.take(np.arange(batch.start, batch.stop))
            sources, histories, queries = self._queries(some)
            parts = []
            for name, chosen in (personal, sources != POPULAR), (fallback, sources == POPULAR):
                if len(rows := np.flatnonzero(chosen)):
                    lists = self.scorer(name).top_k(queries.take(rows), self.options.top)
                    parts.append(lists._replace(queries=rows[lists.queries]))
            yield Recommendations(some, sources, histories, queries, merged(parts, self.options.top))

    def explanations(self, made: Recommendations) -> tuple[pa.Array, np.ndarray]:
        """For each listed item, its largest (item, share) pairs, and the rest of its score."""
        fold_in = self._pick_fold_in if self._blended else self._fold_in
        explainer = Explainer(fold_in, self._slab(self.item_slabs[0]), self._blended, self.options.explain)
        return explainer.explain(made.lists, made.sources != POPULAR, made.histories, made.queries.tastes)

    def _slab(self, items: pa.Table) -> Slab:
        return Slab(self.model, items, self.graph, self.history.column_ids.values)

    def _queries(self, users: IdIndex) -> tuple[np.ndarray, RatingBlock, Queries]:
        """Each user's source, the history that explains their list, and their query."""
        model, everything = self.model, self.history.rows_of(users)
        seen = everything.where(self._known[everything.ratings.indices])
        rated = seen.where(np.isfinite(seen.ratings.values))
        picked = seen.with_values(np.ones_like) if model.picks else rated  # An item with no rating was still picked.
        used, loss = (picked, model.pick_codec.objective.loss) if self._blended else (rated, model.objective.loss)
        rows = self._model_rows[self._model_users.find(users.values)]
        can_fold_in = (used.ratings.sums(loss.informative(used.ratings.values)) > 0) & (
            (rows < 0) | self.options.refresh
        )
        sources = np.select([can_fold_in, rows >= 0], [FOLD_IN, MODEL], POPULAR)
        self.counts.update(dict(zip(SOURCES, np.bincount(sources, minlength=3).tolist(), strict=True)))
        self.counts["unknown_items"] += len(everything.ratings.values) - len(seen.ratings.values)
        self.counts["unrated"] += len(seen.ratings.values) - len(rated.ratings.values)

        vectors, biases, picks = self._factors(sources, rows, rated, picked)
        offsets, excludes = biases + model.codec.offset, not self.options.include_seen
        queries = Queries(vectors, offsets, seen.ratings, seen.column_ids.values, excludes)
        if self._blended:
            repeats = (
                None if excludes or not model.blend.repeat_weight else model.blend.repeats(self.events.rows_of(users))
            )
            weights = model.blend.lent(picked) if model.edges else None
            queries = replace(queries, weights=weights, repeats=repeats)
            queries = replace(queries, vectors=picks, tastes=vectors) if model.picks else queries
        return sources, used, queries

    def _factors(
        self, sources: np.ndarray, rows: np.ndarray, rated: RatingBlock, picked: RatingBlock
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some users' vectors for `predict`'s score, their biases, and for stars their picks."""
        count, rank, stored = len(sources), self.model.objective.rank, sources == MODEL
        vectors, biases = np.ones((count, rank + self.model.objective.loss.has_biases), np.float32), np.zeros(count)
        picks, features = np.zeros((count, self._picks.shape[1]), np.float32), None
        vectors[stored, :rank], picks[stored] = self._features[rows[stored]], self._picks[rows[stored]]
        biases[stored] = self.user_factors["bias"].take(rows[stored])
        if len(folded := np.flatnonzero(sources == FOLD_IN)):
            rated, picked = (block.rows_of(block.ids.take(folded)) for block in (rated, picked))
            if self.model.picks:
                picks[folded] = self._pick_fold_in.solve(picked)[0]
                features = pick_features(picks[folded], picked.ratings.counts)
            vectors[folded, :rank], biases[folded] = self._fold_in.solve(rated, features)
        return vectors, biases, picks
