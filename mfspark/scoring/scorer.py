"""The interface of everything that ranks items for users."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa

from mfspark.kernels.sparse import Csr
from mfspark.topk.heaps import Excluded, TopK, merged

T = TypeVar("T")


@dataclass(frozen=True)
class Queries:
    """What a scorer may know about some users. For `similar`, each query is an item whose history is itself."""

    vectors: np.ndarray
    """Each user's features and, for a model with biases, a 1, (queries, dimensions)."""
    offsets: np.ndarray
    """What is added to all of a user's scores, (queries,)."""
    histories: Csr
    """Each user's ratings, (queries, len(history_items))."""
    history_items: pa.Array
    excludes_history: bool = True
    weights: Csr | None = None
    """How much each history item speaks for its neighbours."""
    repeats: Csr | None = None
    """What history items get for having been had before."""
    tastes: np.ndarray | None = None
    """Where `vectors` are picks, the vectors that predict each user's ratings."""

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def excluded(self) -> Excluded | None:
        """The items that may not be listed."""
        return Excluded(self.histories, self.history_items) if self.excludes_history else None

    def take(self, rows: np.ndarray) -> Self:
        """The queries at these ascending positions."""
        if len(rows) == len(self):
            return self
        weights, repeats = (part and part.take(rows) for part in (self.weights, self.repeats))
        return replace(
            self,
            vectors=self.vectors[rows],
            offsets=self.offsets[rows],
            histories=self.histories.take(rows),
            weights=weights,
            repeats=repeats,
            tastes=None if self.tastes is None else self.tastes[rows],
        )


class Scorer(ABC):
    """Ranks a set of items. `registry.py` says which scorers a model has."""

    @abstractmethod
    def top_k(self, queries: Queries, k: int) -> TopK:
        """Each query's k best items, exactly. Ties go to the smaller id."""


class SlabbedScorer(Scorer, Generic[T]):
    """Ranks a catalogue that comes in slabs. Several slabs' scorers would not fit in memory, so each is made anew."""

    def __init__(self, make: Callable[[T], Scorer], slabs: Sequence[T]) -> None:
        self._make, self._slabs, self._only = make, slabs, make(slabs[0]) if len(slabs) == 1 else None

    def top_k(self, queries: Queries, k: int) -> TopK:
        scorers = [self._only] if self._only else map(self._make, self._slabs)
        return merged((scorer.top_k(queries, k) for scorer in scorers), k)
