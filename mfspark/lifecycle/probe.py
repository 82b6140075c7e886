"""Measuring a retrained ALS model fairly.

The published model has seen every row, and through its warm start so has the next one. So each version keeps a
probe: the same settings fitted without a fixed tenth of the pairs, and started from the last version's probe.
No probe has ever seen a held-out pair, so tonight's and the last one can be compared on tonight's.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from mfspark.als.earlier import attach
from mfspark.als.estimate import Pair
from mfspark.als.objective import Objective
from mfspark.als.publish import publish
from mfspark.als.settle import settle
from mfspark.als.training import Training
from mfspark.api.fitting import Fitted, train
from mfspark.api.loading import open_model
from mfspark.api.recommender import Recommender
from mfspark.blocks.cells import Block
from mfspark.blocks.grid import USERS, Grid, pair_keys
from mfspark.evaluation.holdout import Holdout
from mfspark.io.locations import Location
from mfspark.io.models import encode
from mfspark.io.outputs import MODEL_FILE
from mfspark.lifecycle import gates
from mfspark.lifecycle.gates import Gate, Record

_HELD_OUT = 0.1
_FEWEST_USERS = 20
_SAMPLED_PAIRS = 5000
_FEWEST_PAIRS = 100


@dataclass(frozen=True)
class Probe:
    model: Recommender | None
    pairs: np.ndarray
    """(2, n): the smallest pair keys, cut to fit a double, and their values."""

    @classmethod
    def open(cls, version: Location, earlier: Recommender) -> "Probe":
        folder = version / "probe"
        model = open_model(earlier.spark, folder) if (folder / MODEL_FILE).exists() else None
        return cls(
            model if isinstance(model, Recommender) else None, np.array(json.loads((folder / "pairs.json").read()))
        )

    def write(self, version: Location) -> None:
        folder = version / "probe"
        (folder / "pairs.json").write(json.dumps(self.pairs.tolist()).encode())
        if self.model:
            self.model.write_tables(folder)
            (folder / MODEL_FILE).write(encode(self.model.document()))


def examine(
    training: Training, fitted: Fitted, last_probe: Probe | None, last: Record | None
) -> tuple[Probe, list[Gate], Record]:
    """The new probe, the gates on the data's values and the model's quality, and figures for the version's record."""
    objective = settle(fitted.options, training.objective.feedback, training.grid.values)
    old = last_probe.model.factorization if last_probe and last_probe.model else None
    old = old if old and old.objective.feedback == objective.feedback else None
    pairs, found, figures = _sampled_pairs(training.grid), list[Gate](), dict[str, Any]()
    if last and last_probe and old and (agreement := _agreement(pairs, last_probe.pairs)) is not None:
        found.append(gates.consistency(agreement, last))
        figures["agreement"] = agreement
    holdout = Holdout.of(training.grid, _HELD_OUT, 0, objective.feedback != "explicit")
    if len(holdout) < _FEWEST_USERS:
        return Probe(None, pairs), found, figures

    warm = old is not None and fitted.model.report["start"] == "warm"
    source = (old, attach(holdout.grid, old, objective)) if old and warm else None
    state, _ = train(holdout.grid, objective, fitted.options, source, "probe sweep")
    judge = _Judge(holdout, objective.feedback == "explicit")
    ours = judge.merits(state.estimates, state.objective)
    figures["quality"] = judge.quality(ours)
    found.append(gates.baseline(figures["quality"], last and last.get("quality")))
    if old:
        rows = attach(holdout.grid, old, old.objective)
        known = _known(holdout, rows, old.objective)
        if known.sum() >= _FEWEST_USERS:
            theirs = judge.merits(rows, old.objective)
            values = judge.value(ours, known), judge.value(theirs, known)
            found.append(gates.no_regression(judge.metric, *values, (ours - theirs)[known]))
    if fitted.earlier:
        figures["top_overlap"] = _overlap(holdout, fitted.state.estimates, fitted.earlier, objective)
    model = replace(fitted.model, factorization=publish(training, holdout.grid, state), report={})
    return Probe(model, pairs), found, figures


@dataclass(frozen=True)
class _Judge:
    """Merits are one number for each sampled user, and higher is better."""

    holdout: Holdout
    explicit: bool

    @property
    def metric(self) -> str:
        return "rmse" if self.explicit else "ndcg"

    def merits(self, estimates: Pair, objective: Objective) -> np.ndarray:
        holdout = self.holdout
        return -holdout.squared_errors(estimates, objective) if self.explicit else holdout.ndcg(estimates, objective)

    def value(self, merits: np.ndarray, users: np.ndarray | slice = slice(None)) -> float:
        if self.explicit:
            return float(np.sqrt(-merits[users].sum() / self.holdout.sample.held.counts[users].sum()))
        return float(merits[users].mean())

    def quality(self, merits: np.ndarray) -> Record:
        """Beside the mean rating, or beside popularity."""
        holdout = self.holdout
        trivial = -holdout.errors_of(holdout.grid.values.mean) if self.explicit else holdout.popularity_ndcg()
        unit = max(abs(merits.sum()), abs(trivial.sum()), 1e-12)
        return {
            "metric": self.metric,
            "value": self.value(merits),
            "baseline": self.value(trivial),
            "lead": float((merits - trivial).sum() / unit),
            "lead_error": gates.standard_error(merits - trivial) / float(unit),
        }


def _known(holdout: Holdout, estimates: Pair, objective: Objective) -> np.ndarray:
    return (holdout.user_rows(estimates) != objective.blank(USERS, 1)).any(1)


def _overlap(holdout: Holdout, new: Pair, old: Pair, objective: Objective) -> float | None:
    """The share of the earlier model's lists that is still listed, for sampled users whom it knew."""
    ours, theirs = (pa.table(holdout.lists(own, objective)._asdict()) for own in (new, old))
    theirs = theirs.filter(_known(holdout, old, objective)[theirs["queries"].to_numpy()])
    return len(theirs.join(ours, ["queries", "ids"], join_type="left semi")) / len(theirs) if len(theirs) else None


def _sampled_pairs(grid: Grid) -> np.ndarray:
    def smallest(pairs: np.ndarray) -> np.ndarray:
        kept = (
            np.argpartition(pairs[0], _SAMPLED_PAIRS)[:_SAMPLED_PAIRS]
            if pairs.shape[1] > _SAMPLED_PAIRS
            else slice(None)
        )
        return pairs[:, kept]

    def own(block: Block) -> np.ndarray:
        return smallest(np.array([pair_keys(block, USERS, 1) >> np.uint64(12), block.ratings.values], np.float64))

    return grid.users.blocks.map(own).reduce(lambda a, b: smallest(np.hstack([a, b])), 16 * _SAMPLED_PAIRS)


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
