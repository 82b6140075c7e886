"""A sample of users on the driver, with their ratings on both sides of a split."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfspark.data.block import RatingBlock, Repeats
from mfspark.engines.shards import Shards
from mfspark.kernels.sparse import Csr, indptr_of

_USERS = 6000
_CELLS = 2_000_000


class Sample(NamedTuple):
    """Some users' `seen` ratings, and in the same shape the `held` ones of items that they have not seen."""

    seen: RatingBlock
    held: Csr
    events: RatingBlock | None = None
    """For a split by time: the seen ratings before repeats were merged."""
    held_with_repeats: Csr | None = None

    @property
    def judged(self) -> np.ndarray:
        """The users who can be judged. After a split by time that includes newcomers, as they get lists too."""
        return np.flatnonzero((self.held.counts > 0) & ((self.seen.ratings.counts > 0) | (self.events is not None)))


def split_by_mask(block: RatingBlock, held: np.ndarray, positive_only: bool) -> Sample:
    """A block's ratings with the marked ones held out."""
    return Sample(block.where(~held), block.ratings.where(held & (block.ratings.values > 0) if positive_only else held))


def split_by_age(events: RatingBlock, age: float, repeats: Repeats) -> Sample:
    """A block's events with those up to this age held out."""
    assert events.ages is not None
    before, after = events.before(age), events.where(events.ages <= age).merged(repeats).ratings
    seen, wanted = before.merged(repeats), after.where(after.values > 0)
    return Sample(seen, wanted.where(~wanted.is_in(seen.ratings)), before, wanted)


def sample_of(blocks: Shards[RatingBlock], split: Callable[[RatingBlock], Sample]) -> Sample:
    """The split of the first users, in key order, who can be judged."""

    def eligible(block: RatingBlock) -> RatingBlock:
        rows = split(block).judged[:_USERS]
        rows = rows[: np.searchsorted(np.cumsum(block.ratings.counts[rows]), _CELLS) + 1]
        return block.rows_of(block.ids.take(rows))

    def pick(block: RatingBlock, index: int) -> RatingBlock:
        return block.rows_of(block.ids.take(np.arange(quotas[index]))).without_empty_columns()

    firsts = blocks.map(eligible).persist()
    counts = firsts.map(lambda block: block.ratings.counts).collect()
    total = min(_USERS, int(np.searchsorted(np.cumsum(np.concatenate(counts)), _CELLS)) + 1)
    quotas = np.diff(np.minimum(indptr_of(np.array(list(map(len, counts)))), total)).tolist()
    return split(RatingBlock.stacked(firsts.map(pick, firsts.index).collect()))
