"""Turning a table's rows into ratings, and counting those that can't be."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.errors import InputError
from mfspark.io import columns, spellings
from mfspark.io.ids import as_ids, check_id_type
from mfspark.io.schemas import is_number
from mfspark.io.table import Table
from mfspark.io.window import Window, newest_of
from mfspark.options.tables import Reading

NO_RATING = "none"
_LARGEST = 1e30  # Leaves room to sum repeats in float32.


class Rows(NamedTuple):
    users: pa.Array
    items: pa.Array
    values: np.ndarray
    usable: np.ndarray
    """Which of the batch's rows these are."""
    dropped: Counter[str]
    newest: int | None


@dataclass(frozen=True)
class RatingsReader:
    """Which columns of one table are read, and how. Tasks carry it to the rows."""

    user: str
    item: str
    user_type: pa.DataType
    item_type: pa.DataType
    rating: str | None = None
    event: str | None = None
    weights: dict[str, float] = field(default_factory=dict)
    window: Window | None = None
    keeps_gaps: bool = False
    """Whether rows with no finite rating or no event are passed on, for a caller that has its own rule for them."""
    is_settled: bool = False
    """Whether the passes that check the spelling of ratings and times have been made."""

    @classmethod
    def of(cls, table: Table, given: Reading, trained: Reading | None = None) -> Self:
        """Settle the columns. A model's `trained` reading supplies what is not given and the table has."""
        known = trained or Reading()
        user = columns.require(table, "user", given.user_col, known.user_col)
        item = columns.require(table, "item", given.item_col, known.item_col)
        if user == item:
            raise InputError(f"Column {user!r} can't be both the user and the item. Check --user-col and --item-col.")
        event = columns.named(table, given.event_col, "--event-col") if given.event_col else None
        weights = given.event_weights or {}
        if known.event_col in table.names and not (event or given.rating_col):
            event, weights = known.event_col, known.event_weights or {}
        window = Window.of(table, given)
        wanted = given.rating_col or (NO_RATING if known.rating_col == NO_RATING else None)
        if wanted == NO_RATING and NO_RATING not in table.names:
            rating = None
        elif event and not wanted:
            rating = known.rating_col if known.rating_col in table.names else None
        else:
            rating = columns.find(table, "rating", wanted, known.rating_col)
            rating = None if window and rating == window.column and not wanted else rating
        if rating in (user, item):
            raise InputError(f"Column {rating!r} can't be both an id and the rating. Check --rating-col.")
        user_type, item_type = (check_id_type(table.type_of(name), name) for name in (user, item))
        return cls(user, item, user_type, item_type, rating, event, weights, window)

    @classmethod
    def for_training(cls, table: Table, given: Reading) -> Self:
        """Counting rows is a silent mistake if the table has a column that was meant as the rating."""
        reader = cls.of(table, given)
        others = [field.name for field in table.schema if field.name not in reader.columns and is_number(field.type)]
        others = [name for name in others if not columns.is_usual(name, "time") and not columns.is_row_index(name)]
        others = [name for name in others if name != columns.POSITION]
        if others and not reader.has_values and given.rating_col != NO_RATING:
            raise InputError(
                f"The input has no rating column, but {', '.join(map(repr, others))} might be one. Name it with "
                f"--rating-col, or give --rating-col {NO_RATING} to count each row as one event.{columns.doubt(table)}"
            )
        return reader

    def found(self, given: Reading) -> Reading:
        """The options with the columns that were found, for a model to remember."""
        time = self.window.column if self.window else None
        ids = replace(given, user_col=self.user, item_col=self.item)
        return replace(ids, rating_col=self.rating or NO_RATING, event_col=self.event, time_col=time)

    @property
    def columns(self) -> list[str]:
        names = self.user, self.item, self.rating, self.event, self.window.column if self.window else None
        return list(dict.fromkeys(name for name in names if name))

    @property
    def has_values(self) -> bool:
        return bool(self.rating or self.event)

    def read(self, batch: pa.RecordBatch) -> Rows:
        users = as_ids(batch.column(self.user), self.user_type, self.user)
        items = as_ids(batch.column(self.item), self.item_type, self.item)
        values = spellings.numbers(batch.column(self.rating), self.rating) if self.rating else np.ones(len(batch), "f4")
        faults = {"missing_user": _nulls(users), "missing_item": _nulls(items)}
        times, untimely = self.window.judge(batch) if self.window else (None, {})
        faults |= untimely
        if not self.keeps_gaps:
            faults |= {"missing_rating": np.isnan(values), "infinite_rating": np.isinf(values)}
            faults |= {"missing_event": _nulls(batch.column(self.event))} if self.event else {}

        usable, dropped = sift(len(batch), faults)
        if dropped:
            users, items, values = users.filter(usable), items.filter(usable), values[usable]
        if self.event:
            values = values * self._weigh(batch.column(self.event).filter(usable))
        if not self.keeps_gaps and (largest := max(values.max(initial=0), -values.min(initial=0))) > _LARGEST:
            raise InputError(f"Column {self.rating!r} holds {largest:g}, which is past {_LARGEST:g}. Rescale it.")
        return Rows(users, items, values, usable, dropped, None if times is None else newest_of(times.filter(usable)))

    def _weigh(self, events: pa.Array) -> np.ndarray:
        coded = events.cast(pa.string()).dictionary_encode()
        folded = {name.casefold(): weight for name, weight in self.weights.items()}
        kinds = pc.utf8_trim_whitespace(coded.dictionary).to_pylist()
        if unlisted := sorted(kind for kind in kinds if kind.casefold() not in folded):
            raise InputError(
                f"Column {self.event!r} holds the event type {unlisted[0]!r}, which --event-weights doesn't list. "
                "Give it a weight, or leave it out with --where."
            )
        weights = [self.weights.get(kind, folded[kind.casefold()]) for kind in kinds]
        return np.array([*weights, np.nan])[coded.indices.fill_null(-1).to_numpy()]


def sift(rows: int, faults: dict[str, np.ndarray]) -> tuple[np.ndarray, Counter[str]]:
    """Which rows have no fault, and how many go for each reason; a row counts under its first."""
    usable, dropped = np.ones(rows, bool), Counter[str]()
    for reason, faulty in faults.items():
        if faulty.any():
            dropped[reason] = int((faulty & usable).sum())
            usable &= ~faulty
    return usable, +dropped


def _nulls(column: pa.Array) -> np.ndarray:
    return column.is_null().to_numpy(zero_copy_only=False) if column.null_count else np.zeros(1, bool)
