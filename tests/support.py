"""Planted data, and plain NumPy oracles that share no code with the product."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


def planted(users=120, items=60, rank=3, density=0.4, noise=0.1, seed=0):
    """Ratings around 3, and the noiseless matrix."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(users, rank)) @ rng.normal(size=(rank, items)) / rank**0.5
    truth += 3 + rng.normal(0, 0.3, (users, 1)) + rng.normal(0, 0.3, items)
    user, item = np.nonzero(rng.random(truth.shape) < density)
    rating = truth[user, item] + rng.normal(0, noise, len(user))
    return pd.DataFrame({"user": user, "item": item, "rating": rating}), truth


def events(users=300, items=80, groups=4, seed=0):
    """Counts from users who mostly stay within their group's items."""
    rng = np.random.default_rng(seed)
    own = np.arange(users)[:, None] % groups == np.arange(items) % groups
    user, item = np.nonzero(rng.random(own.shape) < np.where(own, 0.45, 0.02))
    return pd.DataFrame({"user": user, "item": item, "rating": rng.geometric(0.4, len(user)).astype(float)})


def shop(users=300, items=90, seed=0):
    """Half a year of purchases with repeats. Users keep to a third of the items, and each item has its season."""
    rng = np.random.default_rng(seed)
    user, day = np.repeat(np.arange(users), 16), rng.uniform(0, 180, 16 * users)
    appeal = np.where(user[:, None] % 3 == np.arange(items) % 3, 1, 0.05)
    appeal *= 0.03 + np.exp(-(((day[:, None] - np.linspace(0, 190, items)) / 30) ** 2))
    item = (np.log(appeal) + rng.gumbel(size=appeal.shape)).argmax(1)
    item = np.where(np.arange(len(user)) % 16 < 3, item[user * 16], item)
    times = pd.Timestamp("2026-01-01") + pd.to_timedelta((day * 86400).round(), "s")
    return pd.DataFrame({"user": user, "item": item, "rating": rng.geometric(0.6, len(user)) * 1.0, "ts": times})


def write(rows, path, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.Table.from_pandas(rows, preserve_index=False) if isinstance(rows, pd.DataFrame) else pa.table(rows),
        path,
        **options,
    )
    return path


def read(path, *order):
    rows = pq.read_table(path).to_pandas()
    return rows.sort_values(list(order), ignore_index=True) if order else rows


def stacked(rows, column="features"):
    return np.stack(rows[column].to_list()).astype(float)


class Saved(NamedTuple):
    """An ALS model as any Parquet reader sees it, with rows in id order."""

    users: pd.DataFrame
    items: pd.DataFrame
    document: dict

    @classmethod
    def at(cls, path):
        path = Path(path)
        return cls(
            read(path / "user_factors", "id"),
            read(path / "item_factors", "id"),
            json.loads((path / "model.json").read_text()),
        )

    @property
    def X(self):
        return stacked(self.users)

    @property
    def Y(self):
        return stacked(self.items)

    @property
    def scores(self):
        biases = self.users["bias"].to_numpy()[:, None] + self.items["bias"].to_numpy()
        return self.document["offset"] + biases + self.X @ self.Y.T


def dense(rows, shape=None):
    matrix = np.zeros(shape or (rows["user"].max() + 1, rows["item"].max() + 1))
    np.add.at(matrix, (rows["user"], rows["item"]), rows["rating"])
    return matrix


def confidence(values, document):
    """Minus 1, for each implicit value."""
    objective = document["objective"]
    if objective["count_unit"] is None:
        return objective["alpha"] * np.abs(values)
    weights, share = (
        np.log1p(np.abs(values) / objective["count_unit"]) / objective["mean_weight"],
        objective["count_weight"],
    )
    return objective["alpha"] * ((1 - share) * (values != 0) + share * weights)


def data_loss(model, rows):
    """The loss without its penalties."""
    scores, feedback = model.scores, model.document["feedback"]
    if feedback == "explicit":
        return np.sum((scores[rows["user"], rows["item"]] - rows["rating"]) ** 2)
    matrix = dense(rows, scores.shape)
    if feedback == "full":
        return np.sum((scores - matrix) ** 2)
    return np.sum((1 + confidence(matrix, model.document)) * ((matrix > 0) - scores) ** 2)


def solve_user(model, items, values, ridge):
    """One user's scores for every item, by a dense solve with a flat ridge."""
    Y, bias, feedback = model.Y, model.items["bias"].to_numpy(), model.document["feedback"]
    if feedback == "explicit":
        Z = np.c_[Y, np.ones(len(Y))]
        targets = values - model.document["offset"] - bias[items]
        x = np.linalg.solve(Z[items].T @ Z[items] + ridge * np.eye(Z.shape[1]), Z[items].T @ targets)
        return model.document["offset"] + bias + Z @ x
    row = np.bincount(items, values, len(Y))
    weights, targets = (np.ones(len(Y)), row) if feedback == "full" else (1 + confidence(row, model.document), row > 0)
    return Y @ np.linalg.solve(Y.T @ (Y * weights[:, None]) + ridge * np.eye(Y.shape[1]), Y.T @ (weights * targets))


def blended_scores(path, rows, with_repeats=False):
    """Every user's score for every item by the formula of docs/mathematics.md, for a history of these rows."""
    model = Saved.at(path)
    blend, items, shape = model.document["blend"], model.items, model.scores.shape
    ages = (rows["ts"].max() - rows["ts"]) / pd.Timedelta(days=1) if "ts" in rows else 0.0

    def faded(half_life):
        return rows.assign(rating=0.5 ** (ages / (half_life or np.inf)))

    column = "pick_features" if "pick_features" in items else "features"
    scores = stacked(model.users, column) @ stacked(items, column).T
    if model.document["edges"]:
        graph = dense(read(Path(path) / "neighbours").set_axis(["user", "item", "rating"], axis=1), (shape[1],) * 2)
        lent = dense(faded(blend["half_life"]).groupby(["user", "item"], as_index=False)["rating"].max(), shape)
        scores += blend["neighbour_weight"] * items["count"].to_numpy() ** blend["neighbour_tilt"] * (lent @ graph)
    if "trend" in items:
        scores = scores * items["trend"].to_numpy() ** blend["trend"]
        scores += blend["popularity_weight"] * items["recent"].to_numpy()
    if with_repeats:
        scores += blend["repeat_weight"] * dense(faded(blend["repeat_half_life"]), shape) ** 0.7
    if column == "features":
        return scores
    above_usual = model.scores - model.document["offset"] - model.users["bias"].to_numpy()[:, None]
    return np.where(scores > 0, scores / (1 + np.exp(-above_usual / model.document["objective"]["scale"])), scores)


def best(scores, top, allowed=None):
    """Positions of the top scores, ties to the smaller."""
    order = np.lexsort((np.arange(len(scores)), -scores))
    return (order if allowed is None else order[allowed[order]])[:top]


def matrix_table(matrix, ids=None):
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * np.int32(matrix.shape[1])
    return {
        "id": np.arange(len(matrix)) if ids is None else ids,
        "features": pa.ListArray.from_arrays(offsets, matrix.ravel()),
    }
