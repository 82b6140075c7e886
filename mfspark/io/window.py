"""Keeping the rows of a span of time."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.io import columns, spellings
from mfspark.io.table import Table
from mfspark.options.tables import Reading, microseconds_at, microseconds_in

_CLOCK_SLACK = 86_400 * 10**6


@dataclass(frozen=True)
class Window:
    """The span (until - length, until], in microseconds. Either end may be open."""

    column: str
    length: int | None
    until: int | None
    spelling: str | None
    """How the column writes its times: --time-format, or else what a pass over the column finds."""

    @classmethod
    def of(cls, table: Table, reading: Reading) -> Self | None:
        """The window that the options ask for, if they name a time column."""
        if reading.time_col is None:
            return None
        length = microseconds_in(reading.window) if reading.window else None
        until = microseconds_at(reading.as_of, end_of_day=True) if reading.as_of else None
        return cls(columns.named(table, reading.time_col, "--time-col"), length, until, reading.time_format)

    def times(self, batch: pa.RecordBatch) -> pa.Array:
        """The rows' times in microseconds since 1970, with null for those that have none."""
        assert self.spelling, "the window must be resolved first"
        return spellings.instants(batch.column(self.column), self.spelling, self.column)

    def judge(self, batch: pa.RecordBatch) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """The rows' times, and by reason those to drop."""
        times = self.times(batch)
        if self.until is None:
            return times, {}
        age = self.until - times.fill_null(self.until).to_numpy()
        outside = (age < 0) | (age >= (self.length or np.inf))
        return times, {"missing_time": times.is_null().to_numpy(zero_copy_only=False), "outside_window": outside}


def newest_of(times: pa.Array) -> int | None:
    """The latest time that is not in the future."""
    return pc.max(believable(times)).as_py()


def believable(times: pa.Array) -> pa.Array:
    """The times with null for those in the future: a wrong clock would empty a window, and make later feeds stale."""
    return pc.if_else(pc.less_equal(times, time.time_ns() // 1000 + _CLOCK_SLACK), times, None)


def latest(*times: int | None) -> int | None:
    """The latest of the times that are known."""
    return max((one for one in times if one is not None), default=None)
