"""Splitting a table into training and test rows. Every row goes to one side, with all its columns."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from mfspark.blocks.scans import rebatched, scan
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io import columns, spellings
from mfspark.io.ids import as_ids, check_id_type, keys_of
from mfspark.io.table import Table
from mfspark.kernels import hashing
from mfspark.options.recommendation import Split

_QUANTILES = 2000
_CHUNK_BYTES = 32 << 20

Chooser = Callable[[pa.RecordBatch], np.ndarray]


def split(table: Table, options: Split) -> tuple[Table, Table]:
    """(train, test). Rows that lack an id or a time go to train, where the fit counts them as dropped."""
    is_test = _latest(table, options) if options.time_col else _random_pairs(table, options)
    return table.filter(lambda batch: ~is_test(batch)), table.filter(is_test)


def _random_pairs(table: Table, options: Split) -> Chooser:
    names = columns.require(table, "user", options.user_col), columns.require(table, "item", options.item_col)
    kinds = [check_id_type(table.type_of(name), name) for name in names]

    def is_test(batch: pa.RecordBatch) -> np.ndarray:
        ids = [as_ids(batch.column(name), kind, name) for name, kind in zip(names, kinds, strict=True)]
        chosen = np.logical_and(*(own.is_valid().to_numpy(zero_copy_only=False) for own in ids))
        users, items = (keys_of(own.filter(chosen)) for own in ids)
        chosen[chosen] = hashing.below(hashing.pair_keys(users, items, options.seed), options.test_fraction)
        return chosen

    return is_test


def _latest(table: Table, options: Split) -> Chooser:
    name = columns.named(table, str(options.time_col), "--time-col")

    def sketch(batches: Iterable[pa.RecordBatch]) -> Iterator[np.ndarray]:
        """Evenly spaced times, each with the number of rows that it stands for."""
        for batch in rebatched(batches, _CHUNK_BYTES):
            times = np.sort(spellings.instants(batch.column(name), name).drop_null().to_numpy())
            ends = np.unique(np.ceil(np.linspace(0, len(times), _QUANTILES + 1)).astype(int))
            yield np.array([times[ends[1:] - 1], np.diff(ends)])

    with Workspace(table.spark) as workspace:
        parts = scan(workspace, table, [name]).map(sketch).collect_all()
    times, weights = np.hstack([np.zeros((2, 0), np.int64), *parts])
    times, position = np.unique(times, return_inverse=True)
    if len(times) < 2:
        raise InputError(f"Column {name!r} has fewer than two different times, so it can't split the rows. Check it.")
    shares = np.cumsum(np.bincount(position, weights)) / weights.sum()
    last_training = times[np.abs(shares[:-1] - (1 - options.test_fraction)).argmin()]
    return lambda batch: (
        spellings.instants(batch.column(name), name).fill_null(last_training).to_numpy() > last_training
    )
