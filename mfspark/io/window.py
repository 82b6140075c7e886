"""Keeping the rows of a span of time."""

import time
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.errors import InputError
from mfspark.io import columns, spellings
from mfspark.io.table import Table
from mfspark.options.tables import Reading

_CLOCK_SLACK = 86_400 * 10**6
_SERIAL_DAYS = (25_000 * 10**6, 75_000 * 10**6)  # The years 1968 to 2105, misread as seconds.


@dataclass(frozen=True)
class Window:
    """The span (until - length, until], in microseconds. Either end may be open."""

    column: str
    length: int | None
    until: int | None

    @classmethod
    def of(cls, table: Table, reading: Reading) -> Self | None:
        if reading.time_col is None:
            return None
        length = reading.window_seconds and reading.window_seconds * 10**6
        return cls(columns.named(table, reading.time_col, "--time-col"), length, reading.last_microsecond)

    def judge(self, batch: pa.RecordBatch) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """The rows' times, and by reason those to drop."""
        times = spellings.instants(batch.column(self.column), self.column)
        if self.until is None:
            return times, {}
        if _SERIAL_DAYS[0] < (pc.min(times).as_py() or 0) and pc.max(times).as_py() < _SERIAL_DAYS[1]:
            raise InputError(
                f"Column {self.column!r} holds numbers that could be a spreadsheet's days or seconds since 1970. "
                "Save it as dates, such as 2026-03-01."
            )
        age = self.until - times.fill_null(self.until).to_numpy()
        outside = (age < 0) | (age >= (self.length or np.inf))
        return times, {"missing_time": times.is_null().to_numpy(zero_copy_only=False), "outside_window": outside}


def newest_of(times: pa.Array) -> int | None:
    """Times in the future don't count: one wrong clock would empty a window, and make every later feed look stale."""
    return pc.max(times.filter(pc.less_equal(times, time.time_ns() // 1000 + _CLOCK_SLACK))).as_py()


def latest(*times: int | None) -> int | None:
    return max((own for own in times if own is not None), default=None)
