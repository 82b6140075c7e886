"""Each item's or user's nearest others, by the cosine of their features."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.delivery import Placement
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.plan import Size, plan_serving
from mfspark.blocks.results import to_table
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.errors import InputError
from mfspark.io.arrays import factor_matrix, whole
from mfspark.io.table import Table
from mfspark.options.recommendation import Similar
from mfspark.options.tables import Spread
from mfspark.serving.lists import remade
from mfspark.topn.lists import Excluded, merged
from mfspark.topn.products import Catalogue, stretches

_ENOUGH_RATINGS = 5
"""An item with one rating is a copy of its rater, and so has a cosine near 1 with all else that only they rated."""


@restarting
def similar(model: Factorization, options: Similar, spread: Spread) -> tuple[Table, dict[str, Any]]:
    if not model.effective_rank:
        raise InputError(
            "This model's factors shrank to nothing: its data supports biases only, so neighbours would be noise. "
            "Train with --feedback implicit, which learns from who rated what, or with a smaller --reg."
        )
    role, rank, top = USERS if options.of == "users" else ITEMS, model.objective.rank, options.top
    factors, kind = model.tables[role].select(["id", "features", "count"]), model.id_type(role)
    schema = pa.schema({"id": kind, "similar": kind, "rank": pa.int32(), "score": pa.float32()})

    def neighbours(own: pa.Table, slabs: list[pa.Table]) -> tuple[Iterator[pa.Table], dict[str, int]]:
        least = _least_count(slabs, top) if options.min_count is None else options.min_count
        catalogues = remade(lambda slab: Catalogue(*_directions(slab.filter(_counts(slab) >= least), rank)), slabs)
        ids, queries = _directions(own, rank)

        def rows() -> Iterator[pa.Table]:
            for part in stretches(len(ids), top):
                selves = Excluded.selves(ids[part])
                found = merged((catalogue.best(queries[part], top, selves) for catalogue in catalogues()), top)
                yield pa.table(
                    [ids[part].take(found.queries), found.ids, found.ranks, found.scores.clip(-1, 1)], schema.names
                )

        return rows(), {"listed": len(ids), "without_factors": len(own) - len(ids), "min_count": least}

    with Workspace(factors.spark) as workspace:
        size = Size(0, model.sizes[role], model.sizes[role], model.objective.width)
        plan = plan_serving(size, top, workspace.resources, spread)
        placement = Placement(workspace, plan.blocks, plan.on_driver)
        own = placement.by_id(factors, factors.names, kind)
        table, notes = to_table(own.map(neighbours, placement.to_all(factors, plan.routed_items)), schema)
    return table, {name: sum(note[name] for note in notes) for name in notes[0]} | {"min_count": notes[0]["min_count"]}


def _directions(rows: pa.Table, rank: int) -> tuple[pa.Array, np.ndarray]:
    """The rows that have a direction, at unit length."""
    features = factor_matrix(rows["features"], rank).astype(np.float64)
    norms = np.linalg.norm(features, axis=1)
    return whole(rows["id"]).filter(norms > 0), (features[norms > 0] / norms[norms > 0, None]).astype(np.float32)


def _counts(rows: pa.Table) -> np.ndarray:
    return rows["count"].fill_null(np.iinfo(np.int64).max).to_numpy()


def _least_count(slabs: Iterable[pa.Table], top: int) -> int:
    """_ENOUGH_RATINGS, or less if too few rows have that many to fill a list."""
    tally: Any = sum(
        np.bincount(np.minimum(_counts(slab), _ENOUGH_RATINGS), minlength=_ENOUGH_RATINGS + 1) for slab in slabs
    )
    at_least = np.cumsum(tally[::-1])[::-1]
    return int(np.flatnonzero(at_least > top).max(initial=0))
