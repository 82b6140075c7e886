"""The `similar` job: each item's or user's nearest others, by the cosine of their features."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.delivery import partition_by_id, replicate
from mfspark.blocks.plan import Size, plan_serving
from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import ITEMS, USERS
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.options.als import SimilarJob
from mfspark.scoring.factors import FactorScorer
from mfspark.scoring.scorer import Queries, SlabbedScorer
from mfspark.topk.heaps import Excluded
from mfspark.topk.inner_products import query_batches

_ENOUGH_RATINGS = 5
"""An item with one rating is a copy of its rater, and so has a cosine near 1 with all else that only they rated."""


def similar(engine: Engine, model: Factorization, options: SimilarJob) -> tuple[Table, Json]:
    """The lists of neighbours, and their report."""
    if not model.metadata.effective_rank:
        raise InputError(
            "This model's factors shrank to nothing: its data supports biases only, so neighbours would be noise. "
            "Train with --feedback implicit, which learns from who rated what, or with a smaller --reg."
        )
    side, layout, top, given = (
        USERS if options.of == "users" else ITEMS,
        model.metadata.objective.layout,
        options.top,
        options.min_count,
    )
    factors, kind, size = (
        model.tables[side].select(["id", "features", "count"]),
        model.id_type(side),
        model.metadata.sizes[side],
    )
    schema = pa.schema({"id": kind, "similar": kind, "rank": pa.int32(), "score": pa.float32()})

    def neighbours(block: pa.Table, slabs: list[pa.Table]) -> tuple[Iterator[pa.Table], tuple[int, int]]:
        least = _least_count(slabs, top) if given is None else given
        scorer = SlabbedScorer(
            lambda slab: FactorScorer(*_directions(slab.filter(_counts(slab) >= least), layout.rank)), slabs
        )
        ids, vectors = _directions(block, layout.rank)

        def rows() -> Iterator[pa.Table]:
            for part in query_batches(len(ids), top):
                lists = scorer.top_k(Queries(vectors[part], np.zeros(len(ids[part])), *Excluded.selves(ids[part])), top)
                yield pa.table(
                    [ids[part].take(lists.queries), lists.ids, lists.ranks, lists.scores.clip(-1, 1)], schema.names
                )

        return rows(), (len(ids), least)

    plan = plan_serving(Size(0, size, size, layout.width), top, engine, options)
    blocks = partition_by_id(plan.engine, factors, factors.names, kind, plan.blocks)
    table, notes = plan.engine.to_table(
        blocks.map(neighbours, replicate(plan.engine, factors, plan.blocks, plan.routed_items)), schema
    )
    listed = sum(count for count, _ in notes)
    return table, {"listed": listed, "without_factors": size - listed, "min_count": notes[0][1]}


def _directions(rows: pa.Table, rank: int) -> tuple[pa.Array, np.ndarray]:
    """The ids of the rows that have a direction, and their features at unit length."""
    features = factor_matrix(rows["features"], rank).astype(np.float64)
    norms = np.linalg.norm(features, axis=1)
    return whole(rows["id"]).filter(norms > 0), (features[norms > 0] / norms[norms > 0, None]).astype(np.float32)


def _counts(rows: pa.Table) -> np.ndarray:
    return rows["count"].fill_null(np.iinfo(np.int64).max).to_numpy()


def _least_count(slabs: Iterable[pa.Table], top: int) -> int:
    """The count that a neighbour needs: _ENOUGH_RATINGS, or less if too few rows have that many to fill a list."""
    histogram = np.sum(
        [np.bincount(np.minimum(_counts(slab), _ENOUGH_RATINGS), minlength=_ENOUGH_RATINGS + 1) for slab in slabs], 0
    )
    return int(np.flatnonzero(np.cumsum(histogram[::-1])[::-1] > top).max(initial=0))
