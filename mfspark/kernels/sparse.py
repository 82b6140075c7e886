"""Compressed sparse rows, and the counting sorts that make them from lists of cells."""

from typing import NamedTuple

import numpy as np

from mfspark.kernels.arrays import readonly
from mfspark.kernels.compiling import kernel


class Compressed(NamedTuple):
    """Row u holds `columns[starts[u]:starts[u + 1]]`, with their `values`."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    def row_of_each(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), self.counts)

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """Each row's total of one number a cell."""
        filled = self.counts > 0
        totals = np.zeros(len(filled), np.int64 if numbers.dtype == bool else np.float64)
        totals[filled] = np.add.reduceat(numbers, self.starts[:-1][filled], dtype=totals.dtype)
        return totals

    def where(self, wanted: np.ndarray) -> "Compressed":
        """The same rows with only the wanted cells."""
        return Compressed(starts_of(self.sums(wanted)), self.columns[wanted], self.values[wanted])

    def take(self, positions: np.ndarray) -> "Compressed":
        """The rows at these positions, and an empty one for each -1."""
        counts = np.append(self.counts, 0)[positions]
        starts = starts_of(counts)
        cells = np.repeat(self.starts[positions] - starts[:-1], counts) + np.arange(starts[-1])
        return Compressed(starts, self.columns[cells], self.values[cells])

    def renumbered(self, new_columns: np.ndarray) -> "Compressed":
        """With column c as new_columns[c], and without the cells where that is -1."""
        moved = self._replace(columns=lookup(new_columns.astype(np.int32), self.columns))
        return moved if (new_columns >= 0).all() else moved.where(moved.columns >= 0)

    def transposed(self, columns: int) -> "Compressed":
        """The transpose, whose columns ascend within each row."""
        return Compressed(*group(self.columns, columns, self.row_of_each(), self.values))


def starts_of(counts: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def occurrences(labels: np.ndarray, groups: int) -> np.ndarray:
    counts = np.zeros(groups, np.int64)
    _count(readonly(labels), counts)
    return counts


def group(labels: np.ndarray, groups: int, *payloads: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sort the payloads stably by int32 labels. Returns where each group starts, then the payloads."""
    starts, moved = starts_of(occurrences(labels, groups)), [np.empty_like(payload) for payload in payloads]
    for payload, out in zip(payloads, moved, strict=True):
        bits = f"i{payload.itemsize}"
        _scatter(readonly(labels), starts.copy(), readonly(payload.view(bits)), out.view(bits))
    return starts, *moved


def lookup(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """table[positions] for int32 arrays, without NumPy's detour through int64."""
    out = np.empty(len(positions), np.int32)
    _lookup(readonly(table), readonly(positions), out)
    return out


def rows_by_label(rows: Compressed, column_labels: np.ndarray, labels: int) -> np.ndarray:
    """A (labels, rows) bitmap, little-endian: whether the row has a column with that label."""
    bits = np.zeros((labels, -(-len(rows.counts) // 8)), np.uint8)
    _mark(readonly(rows.starts), readonly(rows.columns), readonly(column_labels), bits)
    return bits


def merge_repeats(rows: Compressed, average: bool, skips_gaps: bool = False) -> Compressed:
    """Sum or average the cells that share a place, in place. Columns must ascend within each row."""
    size = _merge(rows.starts, rows.columns, rows.values, average, skips_gaps)
    return Compressed(rows.starts, rows.columns[:size], rows.values[:size])


@kernel
def _count(labels: np.ndarray, counts: np.ndarray) -> None:
    for j in range(len(labels)):
        counts[np.uint32(labels[j])] += 1


@kernel
def _scatter(labels: np.ndarray, cursors: np.ndarray, payload: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(labels)):
        label = np.uint32(labels[j])
        at = cursors[label]
        out[np.uint64(at)], cursors[label] = payload[j], at + 1


@kernel
def _lookup(table: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(positions)):
        out[j] = table[np.uint32(positions[j])]


@kernel
def _mark(starts: np.ndarray, columns: np.ndarray, column_labels: np.ndarray, bits: np.ndarray) -> None:
    for u in range(len(starts) - 1):
        previous = -1
        for j in range(starts[u], starts[u + 1]):
            label = column_labels[np.uint32(columns[j])]
            if label != previous:
                bits[label, u >> 3] |= 1 << (u & 7)
                previous = label


@kernel
def _merge(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, average: bool, skips_gaps: bool) -> int:
    size = j = 0
    for u in range(1, len(starts)):
        while j < starts[u]:
            first, summed, count = j, 0.0, 0
            while j < starts[u] and columns[j] == columns[first]:
                if not skips_gaps or abs(values[j]) < np.inf:
                    summed, count = summed + values[j], count + 1
                j += 1
            columns[size], values[size] = columns[first], summed / (count if average or not count else 1)
            size += 1
        starts[u] = size
    return size
