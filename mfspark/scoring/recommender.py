"""The lists of one block of users: from the model, by fold-in, or by popularity."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import RatingBlock
from mfspark.data.ids import IdIndex, as_ids
from mfspark.kernels.selection import NOTHING
from mfspark.kernels.sparse import Csr, indptr_of
from mfspark.options.als import Recommend
from mfspark.scoring.fold_in import FoldIn
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.registry import SCORERS
from mfspark.scoring.scorer import Queries, Scorer, SlabbedScorer
from mfspark.topk.heaps import TopK, merged
from mfspark.topk.inner_products import query_batches

SOURCES = ("model", "fold-in", "popular")
MODEL, FOLD_IN, POPULAR = range(3)


class Recommendations(NamedTuple):
    """Some users, the source of each one's list, what the scorers were told about them, and the lists."""

    users: IdIndex
    sources: np.ndarray
    queries: Queries
    lists: TopK


@dataclass(kw_only=True)
class BlockRecommender:
    """Makes lists for the users of one block, and counts what it met on the way."""

    model: AlsMetadata
    options: Recommend
    user_factors: pa.Table
    history: RatingBlock
    """The block's histories, with NaN for an item that is seen but not rated."""
    item_slabs: list[pa.Table]
    candidates: pa.Array | None = None
    scores_blank_users: bool = False
    """Whether a user whose scores are all 0 is listed by them anyway, as in MLlib."""
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        objective, kind = self.model.objective, self.history.column_ids.values.type
        self.item_slabs = [slab.set_column(0, "id", as_ids(whole(slab["id"]), kind, "id")) for slab in self.item_slabs]
        self._fold_in = FoldIn(self.model.codec, self.item_slabs, self.history.column_ids)
        self._scorers = dict[str, Scorer]()
        known = self.knows(self.history.column_ids)
        self._known_columns = np.where(known, np.arange(len(known)), -1)
        self._model_users, codes = IdIndex.encode(whole(self.user_factors["id"]))
        self._features = factor_matrix(self.user_factors["features"], objective.rank, self.user_factors["bias"])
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
            return SCORERS[name](self.model, allowed)

        if name not in self._scorers:
            self._scorers[name] = SlabbedScorer(make, self.item_slabs)
        return self._scorers[name]

    def recommend(self, users: IdIndex) -> Iterator[Recommendations]:
        """The users' lists, in batches that fit in memory."""
        for batch in query_batches(len(users), self.options.top):
            some = users.take(np.arange(batch.start, batch.stop))
            sources, queries = self._queries(some)
            parts = []
            for name, chosen in ("model", sources != POPULAR), ("popular", sources == POPULAR):
                if len(rows := np.flatnonzero(chosen)):
                    lists = self.scorer(name).top_k(queries.take(rows), self.options.top)
                    parts.append(lists._replace(queries=rows[lists.queries]))
            yield Recommendations(some, sources, queries, merged(parts, self.options.top))

    def explanations(self, made: Recommendations) -> tuple[pa.Array, np.ndarray]:
        """For each listed item, its largest (item, share) pairs, and the rest of its score."""
        lists, histories = made.lists, _rated(made.queries.histories)
        rows = np.flatnonzero(((made.sources != POPULAR) & (histories.counts > 0))[lists.queries])
        owners, listed = lists.queries[rows], lists.ids.take(rows)
        shares, columns = self._fold_in.explain(made.users, histories, owners, listed, self.options.explain)
        filled, lengths, remainders = columns != NOTHING, np.zeros(len(lists.ids), int), lists.scores.copy()
        lengths[rows] = filled.sum(1)
        remainders[rows] -= shares.sum(1, where=filled)
        items = self.history.column_ids.values.take(columns[filled])
        pairs = pa.StructArray.from_arrays([items, pa.array(shares[filled])], ["item", "share"])
        return pa.ListArray.from_arrays(indptr_of(lengths).astype(np.int32), pairs), remainders

    def _queries(self, users: IdIndex) -> tuple[np.ndarray, Queries]:
        """Each user's source, and their query."""
        rank, loss = self.model.objective.rank, self.model.objective.loss
        everything = self.history.ratings_of(users.values)
        histories = everything.renumbered(self._known_columns)
        rated, rows = _rated(histories), self._model_rows[self._model_users.find(users.values)]
        can_fold_in = (rated.sums(loss.informative(rated.values)) > 0) & ((rows < 0) | self.options.refresh)
        sources = np.select([can_fold_in, rows >= 0], [FOLD_IN, MODEL], POPULAR)
        self.counts.update(dict(zip(SOURCES, np.bincount(sources, minlength=3).tolist(), strict=True)))
        self.counts["unknown_items"] += len(everything.values) - len(histories.values)
        self.counts["unrated"] += len(histories.values) - len(rated.values)

        vectors, biases = np.ones((len(users), rank + loss.has_biases), np.float32), np.zeros(len(users))
        stored, folded = sources == MODEL, np.flatnonzero(sources == FOLD_IN)
        vectors[stored, :rank], biases[stored] = (
            self._features[rows[stored]],
            self.user_factors["bias"].take(rows[stored]),
        )
        if len(folded):
            vectors[folded, :rank], biases[folded] = self._fold_in.solve(users.take(folded), rated.take(folded))
        items, offsets = self.history.column_ids.values, biases + self.model.codec.offset
        return sources, Queries(vectors, offsets, histories, items, not self.options.include_seen)


def _rated(histories: Csr) -> Csr:
    finite = np.isfinite(histories.values)
    return histories if finite.all() else histories.where(finite)
