"""Scoring by a model's whole blend: factors, neighbours, trends, repeats and liking."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import RatingBlock
from mfspark.data.ids import as_ids, positions_in
from mfspark.kernels import blending
from mfspark.kernels.arrays import readonly
from mfspark.kernels.blending import Links
from mfspark.kernels.selection import NOTHING
from mfspark.kernels.sparse import Csr, indptr_of
from mfspark.scoring.blend import Blend
from mfspark.scoring.factors import item_vectors
from mfspark.scoring.metadata import AlsMetadata
from mfspark.scoring.scorer import Queries, Scorer
from mfspark.topk.heaps import Candidates, Excluded, TopK, TopKHeaps
from mfspark.topk.inner_products import InnerProductIndex, query_batches

Graph = Sequence[RatingBlock]
"""Each item's neighbours, in blocks whose rows are the items and whose values are the edges' strengths."""

_ROUNDING = 1e-5


@dataclass(frozen=True)
class ItemTerms:
    """What a blend needs to know about some items. Each array has a row for each."""

    ids: pa.Array
    picks: np.ndarray
    counts: np.ndarray
    trends: np.ndarray | None = None
    """Each item's recent events over those that its whole past would lead one to expect."""
    recent: np.ndarray | None = None
    """Each item's share of the recent events."""
    qualities: np.ndarray | None = None
    """For stars, the vectors of the predicted rating in units of the ratings' deviation."""

    @classmethod
    def of(cls, model: AlsMetadata, items: pa.Table) -> Self:
        """The terms in some rows of a model's item factors."""
        codec, timed = model.pick_codec, [items[name] for name in ("trend", "recent") if model.has_trends]
        picks = factor_matrix(items[codec.column], codec.objective.rank, *timed)
        trends, recent = [column.to_numpy() for column in timed] or (None, None)
        qualities = item_vectors(model, items) / np.float32(model.objective.loss.scale) if model.picks else None
        return cls(whole(items["id"]), picks, items["count"].to_numpy(), trends, recent, qualities)

    def boosts(self, blend: Blend) -> np.ndarray:
        """What each item's trend multiplies its score by."""
        return np.ones(len(self.ids), np.float32) if self.trends is None else self.trends**blend.trend

    def gains(self, blend: Blend) -> np.ndarray:
        """What the edges to each item are multiplied by."""
        tilts = np.maximum(self.counts, 1) ** blend.neighbour_tilt
        return (blend.neighbour_weight * tilts * self.boosts(blend)).astype(np.float32)


def links_between(graph: Graph, history_items: pa.Array, candidates: pa.Array) -> Links:
    """The graph's edges from the items that histories name to the candidates."""
    rows, parts, first = np.full(len(history_items), -1, np.int32), [Csr.empty(0)], 0
    for block in graph:
        sources, targets = (as_ids(ids.values, candidates.type, "id") for ids in (block.ids, block.column_ids))
        found = positions_in(sources, history_items)
        rows[found >= 0], first = first + found[found >= 0], first + len(sources)
        parts.append(block.ratings.renumbered(positions_in(candidates, targets)))
    return Links(Csr.stacked(parts), rows, positions_in(candidates, history_items).copy())


class BlendScorer(Scorer):
    """Ranks by `kernels.blending`'s score. The `links` must start from the queries' history items."""

    def __init__(self, blend: Blend, items: ItemTerms, links: Links) -> None:
        vectors, self._blend, self._candidates = items.picks, blend, Candidates(items.ids)
        if items.recent is not None:
            popularity = np.float32(blend.popularity_weight or 1) * items.recent
            vectors = np.column_stack([vectors * items.boosts(blend)[:, None], popularity])
        qualities = vectors[:, :0] if items.qualities is None else items.qualities
        self._items = blending.ItemSide(
            _packed(vectors), _packed(qualities), _packed(items.gains(blend)), self._candidates.labels
        )
        self._index = InnerProductIndex(pa.array(self._candidates.labels), vectors)
        self._links, self._by_label = Links(links.edges.readonly(), *map(readonly, links[1:])), self._candidates.order
        self._history_labels = pa.array(np.append(self._candidates.labels, np.int32(-1))[links.selves])
        self._longest = np.linalg.norm(vectors, axis=1).max(initial=0)

    def top_k(self, queries: Queries, k: int) -> TopK:
        users, count = self._user_side(queries), len(self._by_label)
        heaps = TopKHeaps(len(queries), k, self._candidates, None, np.dtype(np.float32))
        pending, depth = np.arange(len(queries)), k
        if users.tastes.shape[1] or len(users.weights.values):
            depth = 2 * k + 10
        while len(pending):
            batches = query_batches(len(pending), depth)
            floors = np.concatenate([self._fill(heaps, users, pending[batch], depth) for batch in batches])
            # Liking only lowers a score, so an item below the shortlist may deserve the place of one on it.
            unsure = (floors > 0) & (floors >= heaps.thresholds[pending]) & (users.tastes.shape[1] > 0)
            pending, depth = pending[unsure & (depth < count)], 12 * depth
        return heaps.lists()

    def _fill(self, heaps: TopKHeaps, users: blending.UserSide, rows: np.ndarray, depth: int) -> np.ndarray:
        """Fill some users' heaps from shortlists of this depth. Returns the floors of those shortlists."""
        vectors, excluded = users.vectors[rows], Excluded(users.excluded.take(rows), self._history_labels)
        slack = np.float32(_ROUNDING) * self._longest * np.linalg.norm(vectors, axis=1)
        # What a shallower round has reached spares this one every item that can't beat it.
        scores, labels = self._index.search(vectors, depth, excluded, heaps.thresholds[rows] - 2 * slack).heaps
        heaps.clear(rows)
        filled, floors = labels != NOTHING, scores[:, 0] + slack
        shortlists = Csr(indptr_of(filled.sum(1)), self._by_label[labels[filled]], scores[filled])
        scratch = blending.Scratch.of(len(self._by_label))
        blending.blend_lists(rows, shortlists, floors, users, self._items, self._links, scratch, heaps.heaps)
        return floors

    def _user_side(self, queries: Queries) -> blending.UserSide:
        vectors, nothing = queries.vectors, Csr.empty(len(queries))
        if vectors.shape[1] < self._items.vectors.shape[1]:  # A user with no taste gets what is popular now.
            vectors = np.column_stack([vectors, ~vectors.any(1) | (self._blend.popularity_weight > 0)])
        tastes = vectors[:, :0] if queries.tastes is None else queries.tastes
        weights = queries.weights if self._blend.neighbour_weight else None
        terms = weights, queries.repeats, queries.histories if queries.excludes_history else None
        return blending.UserSide(_packed(vectors), _packed(tastes), *((one or nothing).readonly() for one in terms))


def _packed(array: np.ndarray) -> np.ndarray:
    return readonly(np.ascontiguousarray(array, np.float32))
