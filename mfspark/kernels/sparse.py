"""Csr sparse rows, and the counting sorts that make them from lists of cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mfspark.kernels.arrays import readonly
from mfspark.kernels.compiling import helper, kernel


class Csr(NamedTuple):
    """A matrix in compressed sparse rows: row u has `values` at the columns indices[indptr[u]:indptr[u + 1]]."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "Csr":
        """A matrix with no entries."""
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))

    @classmethod
    def stacked(cls, parts: Sequence["Csr"]) -> "Csr":
        """The parts' rows, one after the other."""
        counts, indices, values = map(np.concatenate, zip(*((part.counts, *part[1:]) for part in parts), strict=True))
        return cls(indptr_of(counts), indices, values)

    @property
    def counts(self) -> np.ndarray:
        """Each row's number of entries."""
        return np.diff(self.indptr)

    def readonly(self) -> "Csr":
        """A read-only view, so that a kernel is compiled once for matrices from any source."""
        return Csr(*map(readonly, self))

    def row_indices(self) -> np.ndarray:
        """Each entry's row, as in the coordinate form."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), self.counts)

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        """Each row's total, given one number for each entry."""
        filled = self.counts > 0
        totals = np.zeros(len(filled), np.int64 if numbers.dtype == bool else np.float64)
        totals[filled] = np.add.reduceat(numbers, self.indptr[:-1][filled], dtype=totals.dtype)
        return totals

    def where(self, wanted: np.ndarray) -> "Csr":
        """The same rows with only the wanted entries."""
        return Csr(indptr_of(self.sums(wanted)), self.indices[wanted], self.values[wanted])

    def is_in(self, other: "Csr") -> np.ndarray:
        """Which entries' places another matrix of the same shape has too."""
        return np.isin(*((one.row_indices().astype(np.int64) << 32) + one.indices for one in (self, other)))

    def take(self, positions: np.ndarray) -> "Csr":
        """The rows at these positions, and an empty one for each -1."""
        counts = np.append(self.counts, 0)[positions]
        indptr = indptr_of(counts)
        entries = np.repeat(self.indptr[positions] - indptr[:-1], counts) + np.arange(indptr[-1])
        return Csr(indptr, self.indices[entries], self.values[entries])

    def renumbered(self, new_columns: np.ndarray) -> "Csr":
        """The matrix with column c as new_columns[c], and without the entries where that is -1."""
        moved = self._replace(indices=lookup(new_columns.astype(np.int32), self.indices))
        return moved if (new_columns >= 0).all() else moved.where(moved.indices >= 0)

    def transposed(self, columns: int) -> "Csr":
        """The transpose of a matrix with this many columns. Its columns ascend within each row."""
        return Csr(*group(self.indices, columns, self.row_indices(), self.values))


def indptr_of(counts: np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last ends, given their numbers of entries."""
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


def occurrences(labels: np.ndarray, groups: int) -> np.ndarray:
    """How often each of the int32 labels from 0 to groups - 1 occurs."""
    counts = np.zeros(groups, np.int64)
    _count(readonly(labels), counts)
    return counts


def group(labels: np.ndarray, groups: int, *payloads: np.ndarray) -> tuple[np.ndarray, ...]:
    """Sort the payloads stably by int32 labels. Returns where each group starts, then the payloads."""
    starts, moved = indptr_of(occurrences(labels, groups)), [np.empty_like(payload) for payload in payloads]
    for payload, out in zip(payloads, moved, strict=True):
        bits = f"i{payload.itemsize}"
        _scatter(readonly(labels), starts.copy(), readonly(payload.view(bits)), out.view(bits))
    return starts, *moved


def lookup(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """table[positions] for int32 arrays, without NumPy's detour through int64."""
    out = np.empty(len(positions), np.int32)
    _lookup(readonly(table), readonly(positions), out)
    return out


def rows_by_label(rows: Csr, column_labels: np.ndarray, labels: int) -> np.ndarray:
    """A (labels, rows) bitmap, little-endian: whether the row has a column with that label."""
    bits = np.zeros((labels, -(-len(rows.counts) // 8)), np.uint8)
    _mark(readonly(rows.indptr), readonly(rows.indices), readonly(column_labels), bits)
    return bits


def merge_repeats(rows: Csr, average: bool, skips_gaps: bool = False) -> tuple[Csr, np.ndarray]:
    """Sum or average the entries that share a place, and mark each place's first. Columns must ascend within a row.

    With `skips_gaps`, a place's value is NaN only if none of its entries is finite.
    """
    merged, firsts = Csr(*(part.copy() for part in rows)), np.zeros(len(rows.values), bool)
    size = _merge(merged, firsts, average, skips_gaps)
    return Csr(merged.indptr, merged.indices[:size], merged.values[:size]), firsts


@helper
def span_of(matrix: Csr, row: int) -> slice:
    """Where one row's entries are, within a kernel."""
    return slice(matrix.indptr[row], matrix.indptr[row + 1])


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
def _merge(rows: Csr, firsts: np.ndarray, average: bool, skips_gaps: bool) -> int:
    starts, columns, values = rows
    size = j = 0
    for u in range(1, len(starts)):
        while j < starts[u]:
            first, summed, count, firsts[j] = j, 0.0, 0, True
            while j < starts[u] and columns[j] == columns[first]:
                if not skips_gaps or abs(values[j]) < np.inf:
                    summed, count = summed + values[j], count + 1
                j += 1
            columns[size], values[size] = columns[first], summed / (count if average or not count else 1)
            size += 1
        starts[u] = size
    return size
