"""Turning a table's rows into ratings, and counting those that can't be."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import is_number
from mfspark.data.ids import as_ids, check_id_type
from mfspark.errors import InputError
from mfspark.io import columns, spellings
from mfspark.io.table import Table
from mfspark.io.window import Window
from mfspark.options.tables import Reading

NO_RATING = "none"
_LARGEST = 1e30  # Leaves room to sum repeats in float32.


class RatingRows(NamedTuple):
    """The usable rows of a batch, and how many were dropped for each reason."""

    users: pa.Array
    items: pa.Array
    values: np.ndarray
    usable: np.ndarray
    """A mask of the batch's rows that these are."""
    dropped: Counter[str]
    times: pa.Array | None


@dataclass(frozen=True, kw_only=True)
class RatingsReader:
    """Which columns of one table are read, and how. Tasks carry it to the rows."""

    user: str
    item: str
    user_type: pa.DataType
    item_type: pa.DataType
    rating: str | None
    event: str | None
    window: Window | None
    reading: Reading
    """The options with the columns that were found, for a model to remember."""
    header: list[str] | None
    """The names that the options gave to a headerless file's columns, for a model to give to its like."""
    dtype: type = np.float32
    default_value: float = 1.0
    """The value of every row of a table that has neither ratings nor events."""
    gaps: Literal["drop", "keep", "unrated"] = "drop"
    """What becomes of a row with no finite value. It is "unrated" if another rating of its pair may stand in."""
    is_resolved: bool = False
    """Whether the passes that check the spelling of ratings and times have been made."""

    @classmethod
    def of(cls, table: Table, given: Reading, trained: Reading | None = None) -> Self:
        """Find the columns. A model's `trained` reading supplies what is not given and the table has."""
        known = trained or Reading()
        user = columns.require(table, "user", given.user_col, known.user_col)
        item = columns.require(table, "item", given.item_col, known.item_col)
        if user == item:
            raise InputError(f"Column {user!r} can't be both the user and the item. Check --user-col and --item-col.")
        event = columns.named(table, given.event_col, "--event-col") if given.event_col else None
        weights = given.weights
        if known.event_col in table.names and not (event or given.rating_col):
            event, weights = known.event_col, known.weights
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
        found = replace(
            given,
            user_col=user,
            item_col=item,
            rating_col=rating or NO_RATING,
            event_col=event,
            event_weights=weights or None,
        )
        return cls(
            user=user,
            item=item,
            user_type=user_type,
            item_type=item_type,
            rating=rating,
            event=event,
            window=window,
            reading=replace(found, time_col=window.column if window else None),
            header=[name for name in table.names if name != columns.POSITION] if table.headerless else None,
        )

    @classmethod
    def for_training(cls, table: Table, given: Reading) -> Self:
        """The reader of a training table, which never counts rows if a column may have been meant as the rating."""
        reader = cls.of(table, given)
        others = [field.name for field in table.schema if field.name not in reader.columns and is_number(field.type)]
        others = [name for name in others if not columns.is_usual(name, "time") and not columns.is_row_index(name)]
        others = [name for name in others if name != columns.POSITION]
        if others and not reader.has_values and given.rating_col != NO_RATING:
            raise InputError(
                f"The input has no rating column, but {', '.join(map(repr, others))} might be one. Name it with "
                f"--rating-col, or give --rating-col {NO_RATING} to count each row as one event."
                f"{columns.headerless_hint(table)}"
            )
        return reader

    @property
    def columns(self) -> list[str]:
        names = self.user, self.item, self.rating, self.event, self.window.column if self.window else None
        return list(dict.fromkeys(name for name in names if name))

    @property
    def has_values(self) -> bool:
        return bool(self.rating or self.event)

    def read(self, batch: pa.RecordBatch) -> RatingRows:
        """A batch's usable rows."""
        users = as_ids(batch.column(self.user), self.user_type, self.user)
        items = as_ids(batch.column(self.item), self.item_type, self.item)
        values = (
            spellings.numbers(batch.column(self.rating), self.rating)
            if self.rating
            else np.full(len(batch), 1 if self.event else self.default_value, "f4")
        )
        faults = {"missing_user": _nulls(users), "missing_item": _nulls(items)}
        times, untimely = self.window.judge(batch) if self.window else (None, {})
        faults |= untimely
        if self.gaps == "drop":
            faults |= {"missing_rating": np.isnan(values), "infinite_rating": np.isinf(values)}
            faults |= {"missing_event": _nulls(batch.column(self.event))} if self.event else {}

        usable, dropped = sift(len(batch), faults)
        if dropped:
            users, items, values = users.filter(usable), items.filter(usable), values[usable]
        if self.event:
            values = values * self._weigh(batch.column(self.event).filter(usable))
        if self.gaps == "drop" and (largest := max(values.max(initial=0), -values.min(initial=0))) > _LARGEST:
            raise InputError(f"Column {self.rating!r} holds {largest:g}, which is past {_LARGEST:g}. Rescale it.")
        return RatingRows(users, items, values, usable, dropped, None if times is None else times.filter(usable))

    def _weigh(self, events: pa.Array) -> np.ndarray:
        coded = events.cast(pa.string()).dictionary_encode()
        folded = {name.casefold(): weight for name, weight in self.reading.weights.items()}
        kinds = pc.utf8_trim_whitespace(coded.dictionary).to_pylist()
        if unlisted := sorted(kind for kind in kinds if kind.casefold() not in folded):
            raise InputError(
                f"Column {self.event!r} holds the event type {unlisted[0]!r}, which --event-weights doesn't list. "
                "Give it a weight, or leave it out with --where."
            )
        weights = [self.reading.weights.get(kind, folded[kind.casefold()]) for kind in kinds]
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
