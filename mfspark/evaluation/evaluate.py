"""A model's errors and ranking quality on a test table, beside a baseline."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.cells import Block, scan_ratings
from mfspark.blocks.grid import ITEMS
from mfspark.blocks.scans import scan
from mfspark.blocks.surveys import settled_reader
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.evaluation.metrics import hits_in, ranking_metrics
from mfspark.io.ids import keys_of
from mfspark.io.ratings import RatingsReader, sift
from mfspark.io.table import Table
from mfspark.kernels.sparse import Compressed
from mfspark.options.tables import Pairs
from mfspark.serving.lists import MODEL, Lister
from mfspark.serving.matching import reader_for
from mfspark.serving.predict import with_scores
from mfspark.serving.recommend import Request, open_desk

_CONTENDERS = ("metrics", "baseline")
_RANKING = ("ndcg", "recall", "precision", "map", "hit_rate")
_SCORES = pa.schema({"__metrics": pa.float64(), "__baseline": pa.float64(), "__cold": pa.bool_()})


def evaluate(model: Factorization, test: Table, request: Request) -> dict[str, Any]:
    reader, explicit = reader_for(model, test, request.reading), model.objective.feedback == "explicit"
    ranked = request.history is not None or request.options.include_seen
    if not explicit and not ranked:
        raise InputError("This model is judged by its lists: give --history, the training table, or --include-seen.")
    if explicit and not ranked and not reader.has_values:
        raise InputError("The test table has no rating column to compare with. Name it with --rating-col.")
    report: dict[str, Any] = {name: {} for name in _CONTENDERS}
    with Workspace(test.spark) as workspace:
        reader = settled_reader(workspace, test, reader)
        if ranked:
            report = _ranking(workspace, model, test, reader, request)
        if explicit and reader.has_values:
            errors = _errors(workspace, model, test, reader, request.spread.exchange)
            report |= errors | {name: errors[name] | report[name] for name in _CONTENDERS}
    return report


def _errors(
    workspace: Workspace, model: Factorization, test: Table, reader: RatingsReader, exchange: str
) -> dict[str, Any]:
    """Cold rows count. A model with no biases has the mean prediction for an unknown pair as its baseline."""
    flat = None if model.objective.has_biases else float(model.typical[0] @ model.typical[1])

    def pick(scores: Any) -> list[np.ndarray]:
        return [scores.predicted, scores.from_biases if flat is None else np.full(len(scores.cold), flat), scores.cold]

    scored = with_scores(model, test.select(reader.columns), Pairs(reader.user, reader.item), exchange, _SCORES, pick)

    def measure(batches: Iterable[pa.RecordBatch]) -> Iterator[Counter[Any]]:
        sums = Counter[Any]()
        for batch in batches:
            rows = reader.read(batch)
            batch = batch.filter(rows.usable)
            sums.update({("dropped", reason): count for reason, count in rows.dropped.items()})
            sums.update(used=len(batch), cold=batch.column("__cold").true_count)
            for name in _CONTENDERS:
                miss = np.abs(batch.column(f"__{name}").to_numpy() - rows.values)
                sums.update({(name, "squared"): float(miss @ miss), (name, "absolute"): float(miss.sum())})
        yield sums

    sums = sum(scan(workspace, scored, scored.names).map(measure).collect_all(), Counter[Any]())
    used, dropped = sums["used"], {key[1]: count for key, count in sums.items() if key[0] == "dropped"}
    if not used:
        raise InputError("The test table has no usable rows. Check its columns and --where.")
    report = {
        name: {"rmse": (sums[name, "squared"] / used) ** 0.5, "mae": sums[name, "absolute"] / used}
        for name in _CONTENDERS
    }
    rows = {"read": used + sum(dropped.values()), "used": used, "dropped": dropped}
    return {**report, "rows": rows, "cold_rows": sums["cold"]}


def _ranking(
    workspace: Workspace, model: Factorization, test: Table, reader: RatingsReader, request: Request
) -> dict[str, Any]:
    whole_history = replace(
        request, reading=replace(request.reading, time_col=None, time_format=None, window=None, as_of=None)
    )
    desk = open_desk(workspace, model, whole_history, [(test, reader.user)], [(test, reader.item)])
    scanned = scan_ratings(workspace, test, replace(reader, user_type=desk.user_type, item_type=desk.item_type))
    scanned.require_rows()
    truth = scanned.user_blocks(desk.placement.blocks, "average" if model.objective.feedback == "explicit" else "sum")
    notes = desk.listers.map(_judge, desk.placement.keep(truth) if desk.placement.on_driver else truth).collect()
    sums = sum((note for note, _ in notes), Counter[Any]())
    left_out = {reason: sums[reason] for reason in ("unknown_item", "not_positive", "in_history")}
    if not sums["users"]:
        raise InputError(
            f"No test pair can be ranked (left out: {left_out}). Check that the test table and the history are "
            "different, or give --include-seen to score repeats."
        )
    report: dict[str, Any] = {}
    for name in _CONTENDERS:
        covered = len(np.unique(np.concatenate([listed[name] for _, listed in notes])))
        report[name] = {metric: sums[name, metric] / sums["users"] for metric in _RANKING}
        report[name]["coverage"] = covered / model.sizes[ITEMS]
    counts = {
        "top": request.options.top,
        "users": sums["users"],
        "cold_users": sums["cold_users"],
        "left_out": left_out,
    }
    return report | counts | {"rows": scanned.tally.rows, "cold_rows": sums["cold_pairs"] + sums["unknown_item"]}


def _judge(lister: Lister, test: Block) -> tuple[Counter[Any], dict[str, np.ndarray]]:
    """One block's summed metrics and counts, and the keys of the items that each contender listed."""
    sums, listed_keys = Counter[Any](), dict.fromkeys(_CONTENDERS, np.zeros(0, np.uint64))
    relevant = test.with_ratings(_relevant(lister, test, sums))
    for listed in lister.lists(test.ids.take(np.flatnonzero(relevant.ratings.counts))):
        truth, cold = relevant.ratings_of(listed.users.values), listed.sources != MODEL
        sums.update(users=len(cold), cold_users=int(cold.sum()), cold_pairs=int(truth.counts[cold].sum()))
        for name, found in zip(_CONTENDERS, (listed.found, lister.popular(listed.histories)), strict=True):
            each = ranking_metrics(
                found, hits_in(found, truth, test.column_ids), truth.counts, lister.rules.options.top
            )
            sums.update({(name, metric): float(values.sum()) for metric, values in each.items()})
            listed_keys[name] = np.union1d(listed_keys[name], keys_of(found.ids.unique()))
    return sums, listed_keys


def _relevant(lister: Lister, test: Block, sums: Counter[Any]) -> Compressed:
    """The test pairs that a list could and should hold."""
    pairs, width = test.ratings, len(test.column_ids)
    faults = {"unknown_item": ~lister.fold_in.known(test.column_ids)[pairs.columns]}
    if lister.rules.coding.objective.feedback != "explicit":
        faults["not_positive"] = pairs.values <= 0
    if not lister.rules.options.include_seen:
        history = lister.history
        seen = history.ratings_of(test.ids.values).renumbered(test.column_ids.find(history.column_ids.values))
        faults["in_history"] = np.isin(
            *(own.row_of_each().astype(np.int64) * width + own.columns for own in (pairs, seen))
        )
    kept, left_out = sift(len(pairs.values), faults)
    sums.update(left_out)
    return pairs.where(kept)
