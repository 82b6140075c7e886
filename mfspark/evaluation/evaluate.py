"""The `evaluate` job: a model's errors and ranking quality on a test table, beside a baseline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.building import scan_ratings
from mfspark.blocks.summary import row_counts
from mfspark.blocks.surveys import resolve_reader
from mfspark.data.block import ITEMS, RatingBlock, Repeats
from mfspark.data.ids import keys_of
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.ratings import RatingsReader, sift
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.kernels.sparse import Csr
from mfspark.options.als import PredictJob
from mfspark.options.tables import Reading
from mfspark.scoring.metrics import ranking_metrics
from mfspark.scoring.recommender import MODEL, BlockRecommender
from mfspark.serving.blocks import ListRequest, serving_blocks
from mfspark.serving.matching import reader_for
from mfspark.serving.predict import Predictions, with_predictions

Sums = Counter[str | tuple[str, str]]

_CONTENDERS = ("metrics", "baseline")
_RANKING = ("ndcg", "recall", "precision", "map", "hit_rate")
_SCORES = pa.schema({"__metrics": pa.float64(), "__baseline": pa.float64(), "__cold": pa.bool_()})


def evaluate(engine: Engine, model: Factorization, test: Table, request: ListRequest) -> Json:
    """The report: `metrics` and `baseline`, with the counts behind them."""
    reader, by_errors = (
        reader_for(model, test, request.options.only(Reading)),
        not model.metadata.objective.loss.covers_absent_pairs,
    )
    ranked = request.history is not None or request.options.include_seen
    if not by_errors and not ranked:
        raise InputError("This model is judged by its lists: give --history, the training table, or --include-seen.")
    if not ranked and not reader.has_values:
        raise InputError("The test table has no rating column to compare with. Name it with --rating-col.")
    reader = resolve_reader(engine, test, reader)
    report = _ranking(engine, model, test, reader, request) if ranked else {name: {} for name in _CONTENDERS}
    if by_errors and reader.has_values:
        errors = _errors(engine, model, test, reader, request)
        report |= errors | {name: errors[name] | report[name] for name in _CONTENDERS}
    return report


def _errors(engine: Engine, model: Factorization, test: Table, reader: RatingsReader, request: ListRequest) -> Json:
    """RMSE and MAE over all rows, cold ones too. With no biases, the baseline is the prediction for an unknown pair."""
    flat = None if model.metadata.objective.loss.has_biases else float(np.dot(*model.metadata.typical))

    def pick(batch: Predictions) -> list[np.ndarray]:
        return [batch.predicted, batch.from_biases if flat is None else np.full(len(batch.cold), flat), batch.cold]

    def measure(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Sums, Counter[str]]]:
        for batch in batches:
            rows = reader.read(batch)
            usable = batch.filter(rows.usable)
            sums = Sums({"used": len(usable), "cold": usable.column("__cold").true_count})
            for name in _CONTENDERS:
                miss = np.abs(usable.column(f"__{name}").to_numpy() - rows.values)
                sums.update({(name, "squared"): miss @ miss, (name, "absolute"): miss.sum()})
            yield sums, rows.dropped

    options = PredictJob(user_col=reader.user, item_col=reader.item, exchange=request.options.exchange)
    scored = with_predictions(engine, model, test.select(reader.columns), options, _SCORES, pick)
    parts = engine.scan(scored, scored.names).map(measure).collect_all()
    sums, dropped = sum((sums for sums, _ in parts), Sums()), sum((dropped for _, dropped in parts), Counter[str]())
    if not (used := sums["used"]):
        raise InputError("The test table has no usable rows. Check its columns and --where.")
    report = {
        name: {"rmse": float(sums[name, "squared"] / used) ** 0.5, "mae": float(sums[name, "absolute"] / used)}
        for name in _CONTENDERS
    }
    return {**report, "rows": row_counts(used, dropped), "cold_rows": sums["cold"]}


def _ranking(engine: Engine, model: Factorization, test: Table, reader: RatingsReader, request: ListRequest) -> Json:
    whole_history = replace(request.options, time_col=None, time_format=None, window=None, as_of=None)
    blocks = serving_blocks(
        engine, model, replace(request, options=whole_history), [(test, reader.user)], [(test, reader.item)]
    )
    scanned = scan_ratings(engine, test, replace(reader, user_type=blocks.user_type, item_type=blocks.item_type))
    scanned.require_rows()
    repeats: Repeats = "sum" if model.metadata.objective.loss.covers_absent_pairs else "average"
    truth = blocks.recommenders.engine.adopt(scanned.user_blocks(blocks.recommenders.count, repeats))
    notes = blocks.recommenders.map(_judge, truth).collect()
    sums = sum((note for note, _ in notes), Sums())
    left_out = {reason: sums[reason] for reason in ("unknown_item", "not_positive", "in_history")}
    if not sums["users"]:
        raise InputError(
            f"No test pair can be ranked (left out: {left_out}). Check that the test table and the history are "
            "different, or give --include-seen to score repeats."
        )
    report: Json = {}
    for name in _CONTENDERS:
        covered = len(np.unique(np.concatenate([listed[name] for _, listed in notes])))
        report[name] = {metric: sums[name, metric] / sums["users"] for metric in _RANKING}
        report[name]["coverage"] = covered / model.metadata.sizes[ITEMS]
    report |= {
        "top": request.options.top,
        "users": sums["users"],
        "cold_users": sums["cold_users"],
        "left_out": left_out,
    }
    return report | {"rows": scanned.summary.rows, "cold_rows": sums["cold_pairs"] + sums["unknown_item"]}


def _judge(recommender: BlockRecommender, test: RatingBlock) -> tuple[Sums, dict[str, np.ndarray]]:
    """One block's summed metrics and counts, and the keys of the items that each contender listed."""
    sums, listed, top = Sums(), dict.fromkeys(_CONTENDERS, np.zeros(0, np.uint64)), recommender.options.top
    relevant = test.with_ratings(_relevant(recommender, test, sums))
    for made in recommender.recommend(test.ids.take(np.flatnonzero(relevant.ratings.counts))):
        truth, cold = relevant.ratings_of(made.users.values), made.sources != MODEL
        sums.update(users=len(cold), cold_users=int(cold.sum()), cold_pairs=int(truth.counts[cold].sum()))
        for name, lists in zip(
            _CONTENDERS, (made.lists, recommender.scorer("popular").top_k(made.queries, top)), strict=True
        ):
            sums.update(
                {
                    (name, metric): float(each.sum())
                    for metric, each in ranking_metrics(lists, truth, test.column_ids, top).items()
                }
            )
            listed[name] = np.union1d(listed[name], keys_of(lists.ids.unique()))
    return sums, listed


def _relevant(recommender: BlockRecommender, test: RatingBlock, sums: Sums) -> Csr:
    """The test pairs that a list could and should hold. The others are counted in `sums`."""
    pairs, width, history = test.ratings, len(test.column_ids), recommender.history
    faults = {"unknown_item": ~recommender.knows(test.column_ids)[pairs.indices]}
    if recommender.model.objective.loss.covers_absent_pairs:
        faults["not_positive"] = pairs.values <= 0
    if not recommender.options.include_seen:
        seen = history.ratings_of(test.ids.values).renumbered(test.column_ids.find(history.column_ids.values))
        faults["in_history"] = np.isin(
            *(cells.row_indices().astype(np.int64) * width + cells.indices for cells in (pairs, seen))
        )
    kept, left_out = sift(len(pairs.values), faults)
    sums.update(left_out)
    return pairs.where(kept)
