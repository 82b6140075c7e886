"""Splitting a table into training and test rows. Every row goes to one side, with all its columns."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from mfspark.blocks.surveys import resolve_window
from mfspark.data.ids import as_ids, check_id_type, keys_of
from mfspark.engines.shards import Engine, Shards
from mfspark.errors import InputError
from mfspark.io import columns
from mfspark.io.table import Table
from mfspark.io.window import Window
from mfspark.kernels import hashing
from mfspark.options.als import SplitJob
from mfspark.options.tables import microseconds_at

_BUCKETS = 1 << 13
_BEFORE_ALL = -(1 << 62)

Chooser = Callable[[pa.RecordBatch], np.ndarray]


def split_table(engine: Engine, table: Table, options: SplitJob) -> tuple[Table, Table]:
    """The training and the test rows. Those that lack an id or a time go to training, which counts them as dropped."""
    find = columns.find if options.time_col else columns.require
    found = find(table, "user", options.user_col), find(table, "item", options.item_col)
    ids = {name: check_id_type(table.type_of(name), name) for name in found if name}
    if options.time_col:
        window = Window(columns.named(table, options.time_col, "--time-col"), None, None, options.time_format)
        needed, is_test = [*ids, window.column], _latest(engine, table, ids, window, options)
    else:
        needed, is_test = list(ids), _random_pairs(ids, options)
    return table.filter(needed, lambda batch: ~is_test(batch)), table.filter(needed, is_test)


def _with_ids(batch: pa.RecordBatch, ids: dict[str, pa.DataType]) -> tuple[list[pa.Array], np.ndarray]:
    """The id columns, and which rows have them all."""
    found, named = [as_ids(batch.column(name), kind, name) for name, kind in ids.items()], np.ones(len(batch), bool)
    for column in found:
        named &= column.is_valid().to_numpy(zero_copy_only=False)
    return found, named


def _random_pairs(ids: dict[str, pa.DataType], options: SplitJob) -> Chooser:
    def is_test(batch: pa.RecordBatch) -> np.ndarray:
        found, chosen = _with_ids(batch, ids)
        users, items = (keys_of(column.filter(chosen)) for column in found)
        chosen[chosen] = hashing.below(hashing.pair_keys(users, items, options.seed), options.test_fraction)
        return chosen

    return is_test


def _latest(
    engine: Engine, table: Table, ids: dict[str, pa.DataType], unresolved: Window, options: SplitJob
) -> Chooser:
    def times_of(batch: pa.RecordBatch) -> np.ndarray:
        return np.where(_with_ids(batch, ids)[1], window.times(batch).fill_null(_BEFORE_ALL).to_numpy(), _BEFORE_ALL)

    def sort(batches: Iterable[pa.RecordBatch]) -> Iterator[np.ndarray]:
        return (np.sort(times[times > _BEFORE_ALL]) for times in map(times_of, batches))

    at = microseconds_at(options.at) if options.at else None
    window = resolve_window(engine, table, replace(unresolved, until=at))
    runs = engine.scan(table, list(dict.fromkeys([*ids, window.column]))).map(sort).persist_each(replicated=False)
    last_training = _last_training_time(runs, 1 - options.test_fraction, window.column) if at is None else at - 1
    if at is not None:
        before, total = runs.map(functools.partial(_counts_up_to, np.array([last_training, -_BEFORE_ALL]))).reduce(
            np.add, 16
        )
        if not 0 < before < total:
            raise InputError(
                f"No row is {'at or after' if before else 'before'} --at {options.at}. Choose another date."
            )
    return lambda batch: times_of(batch) > last_training


def _last_training_time(runs: Shards[list[np.ndarray]], share: float, name: str) -> int:
    """The cut between two instants that comes closest to leaving `share` of the sorted runs' times at or before it."""
    spans = runs.map(lambda part: [(len(run), int(run[0]), int(run[-1])) for run in part if len(run)]).collect_all()
    counts, firsts, lasts = zip(*spans, strict=True) if spans else ((0,), (0,), (0,))
    total, low, high = sum(counts), min(firsts) - 1, max(lasts)
    if low + 1 == high:
        raise InputError(f"Column {name!r} has fewer than two different times, so it can't split the rows. Check it.")
    before, up_to = 0, total
    while high - low > 1:  # Narrows (low, high] to the instant at which the share is reached.
        edges = np.unique([low + (high - low) * n // _BUCKETS for n in range(_BUCKETS + 1)])
        reached = runs.map(functools.partial(_counts_up_to, edges)).reduce(np.add, edges.nbytes)
        at = int(np.searchsorted(reached, share * total))
        low, high, before, up_to = int(edges[at - 1]), int(edges[at]), reached[at - 1], reached[at]
    ends_training = not before or (up_to < total and up_to - share * total < share * total - before)
    return high if ends_training else low


def _counts_up_to(edges: np.ndarray, runs: list[np.ndarray]) -> np.ndarray:
    return sum((np.searchsorted(run, edges, "right") for run in runs), np.zeros(len(edges), np.int64))
