"""Measuring a retrained ALS model fairly.

The published model has seen every row, and through its warm start so has the next one. So each version keeps a
probe: the same settings fitted without a fixed tenth of the pairs, and started from the last version's probe.
No probe has ever seen a held-out pair, so tonight's and the last one can be compared on tonight's.
"""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from mfspark.als.alignment import state_from
from mfspark.als.fit import Fit, train
from mfspark.als.holdout import Holdout
from mfspark.als.publish import publish
from mfspark.als.state import State
from mfspark.als.training import Training
from mfspark.api.recommender import Recommender
from mfspark.blocks.matrix import BlockedRatings, pair_keys
from mfspark.data.block import USERS, RatingBlock
from mfspark.json_types import Json
from mfspark.lifecycle import gates
from mfspark.lifecycle.gates import Gate
from mfspark.objective.codec import FactorCodec
from mfspark.objective.objective import Objective
from mfspark.storage.locations import Location
from mfspark.storage.models import ModelFolder
from mfspark.storage.outputs import MODEL_FILE

_HELD_OUT = 0.1
_FEWEST_USERS = 20
_SAMPLED_PAIRS = 5000
_FEWEST_PAIRS = 100


@dataclass(frozen=True)
class Probe:
    """A version's probe model, if it had enough users for one, and a sample of its ratings."""

    model: Recommender | None
    pairs: np.ndarray
    """The smallest pair keys, cut to fit a double, and their values, (2, pairs)."""

    @classmethod
    def open(cls, spark: SparkSession, version: Location) -> Self:
        """The probe in a version's folder."""
        folder = version / "probe"
        model = Recommender.open(spark, ModelFolder.open(folder)) if (folder / MODEL_FILE).exists() else None
        return cls(model, np.array(json.loads((folder / "pairs.json").read())))

    def write(self, version: Location) -> None:
        """Write the probe into a version's folder."""
        (version / "probe" / "pairs.json").write(json.dumps(self.pairs.tolist()).encode())
        if self.model:
            self.model.write_into(version / "probe")


def examine(
    training: Training, fitted: Fit, last_probe: Probe | None, last: Json | None
) -> tuple[Probe, list[Gate], Json]:
    """The new probe, the gates on the data's values and the model's quality, and figures for the version's record."""
    objective, old = Objective.of(training.loss, fitted.options), last_probe and last_probe.model
    old = old if old and old.feedback == objective.loss.feedback else None
    pairs, found, figures = _sampled_pairs(training.ratings), list[Gate](), Json()
    if last and last_probe and old and (agreement := _agreement(pairs, last_probe.pairs)) is not None:
        found.append(gates.consistency(agreement, last))
        figures["agreement"] = agreement
    holdout = Holdout.of(training.ratings, training.loss, _HELD_OUT, 0)
    if len(holdout) < _FEWEST_USERS:
        return Probe(None, pairs), found, figures

    start = (
        state_from(holdout.ratings, old.factorization, objective)
        if old and fitted.model.report["start"] == "warm"
        else objective
    )
    state, _ = train(holdout.ratings, start, fitted.options, "probe sweep")
    ours = holdout.merits(state)
    figures["quality"] = _quality(holdout, ours)
    found.append(gates.baseline(figures["quality"], last and last.get("quality")))
    if old:
        previous = state_from(holdout.ratings, old.factorization, old.factorization.metadata.objective)
        if (known := _known(holdout, previous)).sum() >= _FEWEST_USERS:
            theirs = holdout.merits(previous)
            values = holdout.value(ours, known), holdout.value(theirs, known)
            found.append(gates.no_regression(holdout.metric, *values, (ours - theirs)[known]))
    if fitted.previous:
        figures["top_overlap"] = _overlap(holdout, fitted.state, fitted.previous)
    factorization = publish(training.scanned, holdout.ratings, state, FactorCodec(state.objective))
    return Probe(Recommender(factorization, fitted.model.settings, {}), pairs), found, figures


def _quality(holdout: Holdout, merits: np.ndarray) -> Json:
    """A probe's metric, and its lead over the mean rating or over popularity."""
    baseline = holdout.baseline_merits()
    unit = float(max(abs(merits.sum()), abs(baseline.sum()), 1e-12))
    values = {"metric": holdout.metric, "value": holdout.value(merits), "baseline": holdout.value(baseline)}
    return values | {
        "lead": float((merits - baseline).sum() / unit),
        "lead_error": gates.standard_error(merits - baseline) / unit,
    }


def _known(holdout: Holdout, state: State) -> np.ndarray:
    """Which of the sampled users a previous model's state knows."""
    return (holdout.user_rows(state) != state.objective.prior_rows(USERS, 1)).any(1)


def _overlap(holdout: Holdout, new: State, old: State) -> float | None:
    """The share of the previous model's lists that is still listed, for sampled users whom it knew."""
    ours, theirs = (pa.table(holdout.lists(state)._asdict()) for state in (new, old))
    theirs = theirs.filter(_known(holdout, old)[theirs["queries"].to_numpy()])
    return len(theirs.join(ours, ["queries", "ids"], join_type="left semi")) / len(theirs) if len(theirs) else None


def _sampled_pairs(ratings: BlockedRatings) -> np.ndarray:
    def smallest(pairs: np.ndarray) -> np.ndarray:
        kept = (
            np.argpartition(pairs[0], _SAMPLED_PAIRS)[:_SAMPLED_PAIRS]
            if pairs.shape[1] > _SAMPLED_PAIRS
            else slice(None)
        )
        return pairs[:, kept]

    def sample(block: RatingBlock) -> np.ndarray:
        return smallest(np.array([pair_keys(block, USERS, 1) >> np.uint64(12), block.ratings.values], np.float64))

    return ratings.users.blocks.map(sample).reduce(lambda a, b: smallest(np.hstack([a, b])), 16 * _SAMPLED_PAIRS)


def _agreement(new: np.ndarray, old: np.ndarray) -> float | None:
    """The rank correlation of the values of pairs in both samples, where the two are mostly the same history."""
    _, ours, theirs = np.intersect1d(new[0], old[0], return_indices=True)
    comparable = int((old[0] <= new[0].max()).sum())
    if len(ours) < max(_FEWEST_PAIRS, comparable / 2):
        return None
    ranks = []
    for values in new[1, ours], old[1, theirs]:
        _, position, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((np.cumsum(counts) - counts / 2)[position])
        if len(ours) - counts.max() < _FEWEST_PAIRS:  # Nearly constant values can't show a shuffle.
            return None
    return float(np.atleast_2d(np.corrcoef(ranks))[0, 1])
