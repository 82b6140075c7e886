"""The exact top k of an inner product plus sparse terms that are never negative.

    base  = user · item + gain[item] Σ_i weights[user, i] edges[i, item] + repeats[user, item]
    score = base × liking(taste · quality) where base > 0, and else base

A shortlist of the largest inner products gives a floor that no other item's inner product passes. So an item outside
it needs a look only if its sparse terms lift that floor into the list (Fagin's threshold algorithm).
"""

from typing import NamedTuple

import numpy as np

from mfspark.kernels.compiling import helper, kernel
from mfspark.kernels.selection import Heaps, offer
from mfspark.kernels.sparse import Csr, span_of

_STRETCH = 64


class Links(NamedTuple):
    """The way from the items that histories name to their neighbours among some candidates."""

    edges: Csr
    """A row of neighbours for each item that has any. Its columns are the candidates."""
    rows: np.ndarray
    """For each history item, its row of `edges`, or -1."""
    selves: np.ndarray
    """For each history item, its place among the candidates, or -1."""


class UserSide(NamedTuple):
    """A row for each user. The sparse matrices' columns are the history items."""

    vectors: np.ndarray
    tastes: np.ndarray
    """With no columns where the model knows nothing of liking."""
    weights: Csr
    repeats: Csr
    excluded: Csr


class ItemSide(NamedTuple):
    """A row for each candidate."""

    vectors: np.ndarray
    qualities: np.ndarray
    gains: np.ndarray
    labels: np.ndarray


class Scratch(NamedTuple):
    """For each candidate: its neighbours' sum, and the last query that looked at it."""

    sums: np.ndarray
    last_query: np.ndarray

    @classmethod
    def of(cls, candidates: int) -> "Scratch":
        """The arrays as the kernel expects to find them."""
        return cls(np.zeros(candidates, np.float32), np.full(candidates, -1, "i4"))


def liking(standardised: np.ndarray) -> np.ndarray:
    """The chance that a user likes an item, from how many deviations its predicted rating is above their usual one."""
    return 1 / (1 + np.exp(-standardised))


_liking = helper(liking)


@kernel
def blend_lists(
    queries: np.ndarray,
    shortlists: Csr,
    floors: np.ndarray,
    users: UserSide,
    items: ItemSide,
    links: Links,
    scratch: Scratch,
    heaps: Heaps,
) -> None:
    """Fill the heap of queries[n] from row n of the `shortlists`, and from what sparse terms lift above floors[n]."""
    for n in range(len(queries)):
        q = queries[n]
        visited = _add_edges(q, users.weights, links, scratch.sums)
        for item in users.excluded.indices[span_of(users.excluded, q)]:
            if links.selves[item] >= 0:
                scratch.last_query[links.selves[item]] = q
        for entry in range(users.repeats.indptr[q], users.repeats.indptr[q + 1]):
            again = links.selves[users.repeats.indices[entry]]
            if again >= 0:
                _consider(q, again, users.repeats.values[entry], users, items, scratch, heaps)
        for listed in shortlists.indices[span_of(shortlists, n)]:
            _consider(q, listed, np.float32(0), users, items, scratch, heaps)
        if 8 * visited > len(scratch.sums):  # A walk over all candidates is then faster than one over the edges.
            _lift_all(q, floors[n], users, items, scratch, heaps)
            continue
        for source in users.weights.indices[span_of(users.weights, q)]:
            if links.rows[source] >= 0:
                for neighbour in links.edges.indices[span_of(links.edges, links.rows[source])]:
                    _lift(q, neighbour, floors[n], users, items, scratch, heaps)


@helper
def _add_edges(q: int, weights: Csr, links: Links, sums: np.ndarray) -> int:
    """Add the edges from a user's history to the sums, and return their number."""
    edges, visited = links.edges, 0
    for entry in range(weights.indptr[q], weights.indptr[q + 1]):
        row, weight = links.rows[weights.indices[entry]], weights.values[entry]
        if row >= 0:
            columns, strengths = edges.indices[span_of(edges, row)], edges.values[span_of(edges, row)]
            for edge in range(len(columns)):
                sums[np.uint32(columns[edge])] += weight * strengths[edge]
            visited += len(columns)
    return visited


@helper
def _lift(q: int, j: int, floor: float, users: UserSide, items: ItemSide, scratch: Scratch, heaps: Heaps) -> None:
    """Consider a candidate if its sum could lift it into the list, and clear the sum."""
    if scratch.sums[j] > 0 and floor + scratch.sums[j] * items.gains[j] >= heaps.scores[q, 0]:
        _consider(q, j, np.float32(0), users, items, scratch, heaps)
    scratch.sums[j] = 0


@helper
def _lift_all(q: int, floor: float, users: UserSide, items: ItemSide, scratch: Scratch, heaps: Heaps) -> None:
    for lo in range(0, len(scratch.sums), _STRETCH):
        sums, gains = scratch.sums[lo : lo + _STRETCH], items.gains[lo : lo + _STRETCH]
        needed, promising = heaps.scores[q, 0] - floor, False
        for n in range(len(sums)):  # No branch, so this becomes a few vector comparisons.
            promising |= (sums[n] > 0) & (sums[n] * gains[n] >= needed)
        for n in range(len(sums) if promising else 0):
            _lift(q, lo + n, floor, users, items, scratch, heaps)
        for n in range(len(sums)):
            sums[n] = 0


@helper
def edge_from(links: Links, history_item: int, candidate: int) -> float:
    """The strength of one edge, or 0. The candidates must ascend within each row."""
    row, edges = links.rows[history_item], links.edges
    if row < 0:
        return 0.0
    at = edges.indptr[row] + np.searchsorted(edges.indices[span_of(edges, row)], candidate)
    return edges.values[at] if at < edges.indptr[row + 1] and edges.indices[at] == candidate else 0.0


@helper
def _consider(
    q: int, j: int, repeat: np.float32, users: UserSide, items: ItemSide, scratch: Scratch, heaps: Heaps
) -> None:
    if scratch.last_query[j] == q:
        return
    scratch.last_query[j] = q
    score = _dot(users.vectors[q], items.vectors[j]) + items.gains[j] * scratch.sums[j] + repeat
    if score >= heaps.scores[q, 0]:
        if users.tastes.shape[1] and score > 0:
            score = np.float32(score * _liking(_dot(users.tastes[q], items.qualities[j])))
        offer(heaps.scores[q], heaps.labels[q], score, items.labels[j])


@helper
def _dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for k in range(len(left)):
        total += left[k] * right[k]
    return total
