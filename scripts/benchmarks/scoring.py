"""One plain NumPy evaluator for every library's factors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

TOP = 20


@dataclass
class Factors:
    """Rows are indexed by id, and are 0 for ids that the fit never saw."""

    users: np.ndarray
    items: np.ndarray
    user_bias: np.ndarray | None = None
    item_bias: np.ndarray | None = None
    offset: float = 0.0
    lists: np.ndarray | None = None
    """Each user's best items, from a model whose lists use more than its factors."""

    def scores(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        parts = [slice(lo, lo + 100_000) for lo in range(0, len(user), 100_000)]
        dots = np.concatenate([np.einsum("nk,nk->n", self.users[user[part]], self.items[item[part]]) for part in parts])
        biases = 0 if self.user_bias is None or self.item_bias is None else self.user_bias[user] + self.item_bias[item]
        return dots.astype(np.float64) + biases + self.offset


def by_id(frame: pd.DataFrame, size: int, column: str = "features") -> np.ndarray:
    values = np.stack(frame[column].to_list())
    placed = np.zeros((size, *values.shape[1:]), np.float32)
    placed[frame["id"].to_numpy()] = values
    return placed


def matrix(rows: pd.DataFrame, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((rows["rating"], (rows["user"], rows["item"])), shape, np.float32)


def rmse(factors: Factors, train: pd.DataFrame, test: pd.DataFrame) -> float:
    """Clipped to the training range, cold rows included; a model without biases gives those the mean."""
    predicted = factors.scores(test["user"].to_numpy(), test["item"].to_numpy())
    if factors.user_bias is None:
        known = test["user"].isin(train["user"]) & test["item"].isin(train["item"])
        predicted = np.where(known, predicted, train["rating"].mean())
    return float(np.sqrt(np.mean((predicted.clip(train["rating"].min(), train["rating"].max()) - test["rating"]) ** 2)))


def ndcg(factors: Factors, train: sparse.csr_matrix, test: sparse.csr_matrix, most_users: int | None = None) -> float:
    """Over all items of the training table less the user's own, for users and test items that it has."""
    known = np.bincount(train.indices, minlength=train.shape[1]) > 0
    test = sparse.csr_matrix(test.multiply(known))
    test.eliminate_zeros()
    users = np.flatnonzero((np.diff(train.indptr) > 0) & (np.diff(test.indptr) > 0))[:most_users]
    discounts, total = 1 / np.log2(np.arange(TOP) + 2), 0.0
    for chunk in np.array_split(users, -(-len(users) // 500)):
        scores = factors.users[chunk] @ factors.items.T + np.where(known, 0, -np.inf).astype(np.float32)
        scores[train[chunk].nonzero()] = -np.inf
        best = np.argpartition(scores, -TOP)[:, -TOP:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        best = best if factors.lists is None else factors.lists[chunk]
        hits = test[chunk[:, None], best].toarray() != 0
        total += np.sum(hits @ discounts / np.cumsum(discounts)[np.minimum(np.diff(test.indptr)[chunk], TOP) - 1])
    return float(total / len(users))
