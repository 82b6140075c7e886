"""How many of a test table's pairs a model's lists hold, beside the baselines' lists and another model's."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.building import scan_ratings
from mfspark.data.block import ITEMS, RatingBlock
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.evaluation.baselines import Baselines, bestsellers
from mfspark.evaluation.sums import COUNT, UserSums, mean_of
from mfspark.io import columns
from mfspark.io.ratings import RatingsReader, sift
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.scoring.metrics import DistinctItems, ranking_metrics
from mfspark.scoring.recommender import MODEL, BlockRecommender
from mfspark.serving.blocks import ListRequest, serving_blocks

_METRICS = ("ndcg", "recall", "precision", "map", "hit_rate")


@dataclass
class _Judgement:
    """One block's sums, counts, and the items that each contender listed."""

    sums: UserSums = field(default_factory=UserSums)
    counts: Counter[str] = field(default_factory=Counter)
    listed: dict[str, DistinctItems] = field(default_factory=lambda: defaultdict(DistinctItems))


def list_quality(
    engine: Engine, models: list[Factorization], test: Table, reader: RatingsReader, request: ListRequest
) -> Json:
    """The ranking metrics of the first model, of the baselines and of any second model, on the same users and pairs."""
    model, loss, ids = models[0], models[0].metadata.objective.loss, ([(test, reader.user)], [(test, reader.item)])
    request = _with_whole_history(request, models)
    blocks = serving_blocks(engine, model, request, *ids)
    others = [serving_blocks(engine, other, request, *ids, like=blocks).recommenders for other in models[1:]]
    scanned = scan_ratings(engine, test, replace(reader, user_type=blocks.user_type, item_type=blocks.item_type))
    scanned.require_rows()
    mean = None if loss.covers_absent_pairs else loss.offset if loss.has_biases else scanned.summary.values.mean
    least, shards = mean if reader.has_values else None, blocks.recommenders
    truth = shards.engine.adopt(scanned.user_blocks(shards.count, "sum" if mean is None else "average"))
    leaders = None
    if blocks.history and blocks.history.summary.values.size:
        leaders = bestsellers(blocks.events, mean if blocks.history.reader.has_values else None)
    judged = truth.map(
        lambda block, table, *contenders: _judge(block, least, table, contenders),
        shards.broadcast(leaders),
        shards,
        *others,
    ).collect()
    sums, counts = sum((one.sums for one in judged), UserSums()), sum((one.counts for one in judged), Counter[str]())
    left_out = {reason: counts[reason] for reason in ("unknown_item", "not_positive", "below_mean", "in_history")}
    if not (totals := sums.totals()):
        raise InputError(
            f"No test pair can be ranked (left out: {left_out}). Check that the test table and the history are "
            "different, or give --include-seen to score repeats."
        )
    results = {
        name: {metric: mean_of(metric)(totals, name) for metric in _METRICS}
        | {"coverage": DistinctItems.total(one.listed[name] for one in judged) / model.metadata.sizes[ITEMS]}
        for name in dict.fromkeys(name for name, _ in totals if name)
    }
    # Each baseline is its strongest variant, and the headline is the strongest of those.
    variants = sorted((name for name in results if "/" in name), key=lambda name: results[name]["ndcg"])
    baselines = dict(sorted({name.partition("/")[0]: results[name] for name in variants}.items()))
    report: Json = {"metrics": results["metrics"], "baseline": results[variants[-1]], "baselines": baselines}
    if others:
        gap = results["metrics"]["coverage"] - results["against"]["coverage"]
        report["against"] = results["against"]
        report["difference"] = {metric: sums.difference(mean_of(metric), "metrics", "against") for metric in _METRICS}
        report["difference"]["coverage"] = dict.fromkeys(("value", "low", "high"), gap)
    report |= {"top": request.options.top, "users": int(totals[COUNT]), "cold_users": counts["cold_users"]}
    return report | {
        "left_out": left_out,
        "rows": scanned.summary.rows,
        "cold_rows": counts["cold_pairs"] + counts["unknown_item"],
    }


def _with_whole_history(request: ListRequest, models: list[Factorization]) -> ListRequest:
    """The request for a history of any age, with the times that the options or either model know of, if it has them."""
    readings, names = (
        [request.options, *(model.metadata.reading for model in models)],
        request.history.names if request.history else [],
    )
    timed = next((one for one in readings if one.time_col and columns.is_among(one.time_col, names)), None)
    column, spelling = (timed.time_col, timed.time_format) if timed else (None, None)
    options = replace(request.options, time_col=column, time_format=spelling, window=None, as_of=None)
    return replace(request, options=options, timed=True)


def _judge(
    test: RatingBlock, least: float | None, leaders: pa.Table | None, contenders: tuple[BlockRecommender, ...]
) -> _Judgement:
    judged, top, baselines = _Judgement(), contenders[0].options.top, Baselines(contenders[0], leaders)
    kept, judged.counts = sift(len(test.ratings.values), _faults(test, least, contenders))
    relevant = test.where(kept)
    users = test.ids.take(np.flatnonzero(relevant.ratings.counts))
    for made, *others in zip(*(contender.recommend(users) for contender in contenders), strict=True):
        truth, cold = relevant.ratings_of(made.users.values), made.sources != MODEL
        judged.counts.update(cold_users=int(cold.sum()), cold_pairs=int(truth.counts[cold].sum()))
        judged.sums.add(COUNT, made.users.keys)
        for name, lists in [
            ("metrics", made.lists),
            *(("against", one.lists) for one in others),
            *baselines.lists(made, top),
        ]:
            judged.listed[name].add(lists)
            for metric, each in ranking_metrics(lists, truth, test.column_ids, top).items():
                judged.sums.add((name, metric), made.users.keys, each)
    return judged


def _faults(test: RatingBlock, least: float | None, contenders: tuple[BlockRecommender, ...]) -> dict[str, np.ndarray]:
    """By reason, the test pairs that no list could or should hold."""
    pairs, first = test.ratings, contenders[0]
    faults = {"unknown_item": ~np.any([one.knows(test.column_ids) for one in contenders], 0)[pairs.indices]}
    if first.model.objective.loss.covers_absent_pairs:
        faults["not_positive"] = pairs.values <= 0
    elif least is not None:
        faults["below_mean"] = pairs.values < np.float32(least)
    if not first.options.include_seen:
        columns_here = test.column_ids.find(first.history.column_ids.values)
        faults["in_history"] = pairs.is_in(first.history.ratings_of(test.ids.values).renumbered(columns_here))
    return faults
