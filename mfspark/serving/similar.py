"""The `similar` job: each item's or user's nearest others, by the cosine of their factors and by co-occurrence."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.delivery import partition_by_id, replicate
from mfspark.blocks.plan import Size, plan_serving
from mfspark.data.arrays import factor_matrix, whole
from mfspark.data.block import ITEMS, USERS, RatingBlock
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.kernels.sparse import Csr
from mfspark.objective.codec import FactorCodec
from mfspark.options.als import SimilarJob
from mfspark.scoring.blend import Blend
from mfspark.scoring.blended import BlendScorer, Graph, ItemTerms, links_between
from mfspark.scoring.factors import FactorScorer
from mfspark.scoring.scorer import Queries, Scorer, SlabbedScorer
from mfspark.serving.blocks import replicated_graph
from mfspark.topk.inner_products import query_batches

_COOCCURRENCE = 0.5
"""The share of a score that comes from the model's neighbours, where it has them."""
_ENOUGH_RATINGS = 5
"""An item with one rating is a copy of its rater, and so has a cosine near 1 with all else that only they rated."""


def similar(engine: Engine, model: Factorization, options: SimilarJob) -> tuple[Table, Json]:
    """The lists of neighbours, and their report."""
    metadata, by_picks = model.metadata, options.by == "picks"
    codec = metadata.pick_codec if by_picks else metadata.codec
    if not (metadata.effective_rank or (by_picks and metadata.picks)):
        raise InputError(
            "This model's factors shrank to nothing: its data supports biases only, so neighbours would be noise. "
            "Train with --feedback implicit, which learns from who rated what, or with a smaller --reg."
        )
    side, layout, top, given = (
        USERS if options.of == "users" else ITEMS,
        codec.objective.layout,
        options.top,
        options.min_count,
    )
    factors, kind, size = (
        model.tables[side].select(["id", codec.column, "count"]),
        model.id_type(side),
        model.metadata.sizes[side],
    )
    schema = pa.schema({"id": kind, "similar": kind, "rank": pa.int32(), "score": pa.float32()})

    def neighbours(block: pa.Table, slabs: list[pa.Table], graph: Graph) -> tuple[Iterator[pa.Table], tuple[int, int]]:
        least = _least_count(slabs, top) if given is None else given
        ids, vectors = _directions(block, codec)

        def make(slab: pa.Table) -> Scorer:
            candidates, directions = _directions(slab.filter(_counts(slab) >= least), codec)
            if not graph:
                return FactorScorer(candidates, directions)
            terms = ItemTerms(candidates, directions * np.float32(1 - _COOCCURRENCE), np.ones(len(candidates)))
            links = links_between([_relative(part) for part in graph], ids, candidates)
            return BlendScorer(Blend(neighbour_weight=_COOCCURRENCE), terms, links)

        scorer, count = SlabbedScorer(make, slabs), len(ids)
        selves = Csr(np.arange(count + 1), np.arange(count, dtype=np.int32), np.ones(count, np.float32))
        queries = Queries(vectors, np.zeros(count), selves, ids, weights=selves)

        def rows() -> Iterator[pa.Table]:
            for part in query_batches(count, top):
                lists = scorer.top_k(queries.take(np.arange(part.start, part.stop)), top)
                yield pa.table(
                    [ids[part].take(lists.queries), lists.ids, lists.ranks, lists.scores.clip(-1, 1)], schema.names
                )

        return rows(), (len(ids), least)

    plan = plan_serving(Size(0, size, size, layout.width), top, engine, options)
    blocks = partition_by_id(plan.engine, factors, factors.names, kind, plan.blocks)
    slabs = replicate(plan.engine, factors, plan.blocks, plan.routed_items)
    graph = replicated_graph(plan, model.neighbours if by_picks and side == ITEMS else None)
    table, notes = plan.engine.to_table(blocks.map(neighbours, slabs, graph), schema)
    listed = sum(count for count, _ in notes)
    return table, {"listed": listed, "without_factors": size - listed, "min_count": notes[0][1]}


def _relative(graph: RatingBlock) -> RatingBlock:
    """A block of the graph with each item's strongest edge at 1."""
    edges, strongest = graph.ratings, np.zeros(len(graph.ids), np.float32)
    np.maximum.at(strongest, rows := edges.row_indices(), edges.values)
    return graph.with_values(lambda values: values / strongest[rows])


def _directions(rows: pa.Table, codec: FactorCodec) -> tuple[pa.Array, np.ndarray]:
    """The ids of the rows that have a direction, and their features at unit length."""
    features = factor_matrix(rows[codec.column], codec.objective.rank).astype(np.float64)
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
