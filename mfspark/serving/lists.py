"""One block of users' recommendations: from the model, by fold-in, or by popularity."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.als.factorization import Coding
from mfspark.blocks.cells import Block
from mfspark.io.arrays import factor_matrix, whole
from mfspark.io.ids import Ids
from mfspark.kernels.selection import NOTHING
from mfspark.kernels.sparse import Compressed, starts_of
from mfspark.options.recommendation import Recommend
from mfspark.serving.fold_in import FoldIn
from mfspark.topn.lists import Excluded, Found, merged
from mfspark.topn.products import Catalogue, stretches

SOURCES = ("model", "fold-in", "popular")
MODEL, FOLD_IN, POPULAR = range(3)


@dataclass(frozen=True)
class Rules:
    """What every block shares."""

    coding: Coding
    options: Recommend
    typical_user: np.ndarray
    model_users: int
    history_has_values: bool
    lists_everyone_by_score: bool
    """As MLlib does, also for users whose scores are all 0."""


class Listed(NamedTuple):
    """The lists of some users. `found.queries` index `users`."""

    users: Ids
    sources: np.ndarray
    found: Found
    histories: Compressed
    """Each user's items that the model knows, with NaN for those that have no rating."""


@dataclass
class Lister:
    rules: Rules
    factors: pa.Table
    """Of this block's users."""
    history: Block
    slabs: list[pa.Table]
    """Of all items."""
    candidates: pa.Array | None
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        kind = self.history.column_ids.values.type
        self.slabs = [slab.set_column(0, "id", slab["id"].cast(kind)) for slab in self.slabs]
        self.fold_in = FoldIn(self.rules.coding, self.slabs, self.history.column_ids)
        self._known = self.fold_in.known(self.history.column_ids)
        self._model_ids, codes = Ids.encode(whole(self.factors["id"]))
        self._model_rows = np.append(np.argsort(codes), -1)
        objective = self.rules.coding.objective
        features = factor_matrix(self.factors["features"], objective.rank, self.factors["bias"])
        if not objective.has_biases and not self.rules.lists_everyone_by_score:
            # A user with nothing but zeros has no taste, and all their scores are 0 or rounding.
            blank = ~features.any(1) | (self.factors["count"].fill_null(1).to_numpy() == 0)
            self._model_rows[:-1][blank[self._model_rows[:-1]]] = -1

    def everyone(self) -> Ids:
        return Ids.union([self._model_ids.values, self.history.ids.values], self._model_ids.values.type)[0]

    def lists(self, users: Ids) -> Iterator[Listed]:
        for part in stretches(len(users), self.rules.options.top):
            yield self._list(users.take(np.arange(part.start, part.stop)))

    def popular(self, histories: Compressed) -> Found:
        return self._best(self._by_popularity, np.ones((len(histories.counts), 1), np.float32), histories)

    def explanations(self, listed: Listed) -> tuple[pa.Array, np.ndarray]:
        """For each listed item, its largest (item, share) pairs, and the rest of its score."""
        found, histories = listed.found, _rated(listed.histories)
        personal = (listed.sources != POPULAR) & (histories.counts > 0) & self.rules.history_has_values
        rows, most = np.flatnonzero(personal[found.queries]), self.rules.options.explain
        shares, columns = self.fold_in.explain(listed.users, histories, found.queries[rows], found.ids.take(rows), most)
        filled, lengths, remainders = columns != NOTHING, np.zeros(len(found.ids), int), found.scores.copy()
        lengths[rows] = filled.sum(1)
        remainders[rows] -= shares.sum(1, where=filled)
        items = self.history.column_ids.values.take(columns[filled])
        pairs = pa.StructArray.from_arrays([items, pa.array(shares[filled])], ["item", "share"])
        return pa.ListArray.from_arrays(starts_of(lengths).astype(np.int32), pairs), remainders

    def _list(self, users: Ids) -> Listed:
        rules, objective = self.rules, self.rules.coding.objective
        everything = self.history.ratings_of(users.values)
        histories = everything.renumbered(np.where(self._known, np.arange(len(self._known)), -1))
        rated = _rated(histories)
        informative = {"implicit": rated.values > 0, "full": rated.values != 0}.get(objective.feedback)
        usable = ((rated.counts if informative is None else rated.sums(informative)) > 0) & rules.history_has_values
        rows = self._model_rows[self._model_ids.find(users.values)]
        sources = np.select([usable & ((rows < 0) | rules.options.refresh), rows >= 0], [FOLD_IN, MODEL], POPULAR)
        self.counts["unrated"] += len(histories.values) - len(rated.values)
        self.counts.update(dict(zip(SOURCES, np.bincount(sources, minlength=3).tolist(), strict=True)))
        self.counts["unknown_items"] += len(everything.values) - len(histories.values)

        queries, biases = np.ones((len(users), objective.rank + objective.has_biases), np.float32), np.zeros(len(users))
        stored, folded = sources == MODEL, np.flatnonzero(sources == FOLD_IN)
        own = self.factors.take(rows[stored])
        queries[stored, : objective.rank], biases[stored] = factor_matrix(own["features"], objective.rank), own["bias"]
        if len(folded):
            queries[folded, : objective.rank], biases[folded] = self.fold_in.solve(
                users.take(folded), rated.take(folded)
            )

        personal, others = np.flatnonzero(sources != POPULAR), np.flatnonzero(sources == POPULAR)
        found = self._best(self._by_score, queries[personal], histories.take(personal) if len(others) else histories)
        owners = personal[found.queries]
        found = Found(owners, found.ids, (found.scores + biases[owners] + rules.coding.offset).astype(np.float32))
        if len(others):
            rest = self.popular(histories.take(others))
            found = merged([found, rest._replace(queries=others[rest.queries])], rules.options.top)
        return Listed(users, sources, found, histories)

    def _best(self, catalogues: Callable[[], Iterator[Catalogue]], queries: np.ndarray, histories: Compressed) -> Found:
        options = self.rules.options
        seen = None if options.include_seen else Excluded(histories, self.history.column_ids.values)
        return merged((catalogue.best(queries, options.top, seen) for catalogue in catalogues()), options.top)

    @cached_property
    def _by_score(self) -> Callable[[], Iterator[Catalogue]]:
        objective = self.rules.coding.objective

        def vectors(slab: pa.Table) -> np.ndarray:
            features = factor_matrix(slab["features"], objective.rank, slab["bias"])
            return np.column_stack([features, slab["bias"].to_numpy()]) if objective.has_biases else features

        return self._catalogues(vectors)

    @cached_property
    def _by_popularity(self) -> Callable[[], Iterator[Catalogue]]:
        def shares(slab: pa.Table) -> np.ndarray:
            if slab["count"].null_count:  # MLlib keeps no counts.
                return factor_matrix(slab["features"], len(self.rules.typical_user)) @ self.rules.typical_user[:, None]
            return slab["count"].to_numpy()[:, None] / self.rules.model_users

        return self._catalogues(shares)

    def _catalogues(self, vectors: Callable[[pa.Table], np.ndarray]) -> Callable[[], Iterator[Catalogue]]:
        def catalogue(slab: pa.Table) -> Catalogue:
            slab = slab if self.candidates is None else slab.filter(pc.is_in(slab["id"], self.candidates))
            return Catalogue(whole(slab["id"]), vectors(slab))

        return remade(catalogue, self.slabs)


def _rated(histories: Compressed) -> Compressed:
    finite = np.isfinite(histories.values)
    return histories if finite.all() else histories.where(finite)


def remade(make: Callable[[pa.Table], Catalogue], slabs: list[pa.Table]) -> Callable[[], Iterator[Catalogue]]:
    """One slab's catalogue is made once. Many would not fit in memory together, so each is made when it is needed."""
    if len(slabs) == 1:
        only = make(slabs[0])
        return lambda: iter([only])
    return lambda: map(make, slabs)
