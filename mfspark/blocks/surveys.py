"""Passes over single columns, which decide how a table is read before its rows are."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.inference import NumberEvidence, TimeEvidence
from mfspark.io.ratings import RatingsReader, sift
from mfspark.io.spellings import ISO
from mfspark.io.table import Table
from mfspark.io.window import Window, latest, newest_of


def resolve_reader(engine: Engine, table: Table, reader: RatingsReader) -> RatingsReader:
    """The reader with one reading for its ratings and for its times, or an error that names what doesn't fit."""
    if reader.is_resolved:
        return reader
    check_numbers(engine, table, [reader.rating] if reader.rating else [])
    return replace(reader, window=reader.window and resolve_window(engine, table, reader.window), is_resolved=True)


def check_numbers(engine: Engine, table: Table, names: Sequence[str]) -> None:
    """Refuse those of the columns that hold text which is not numbers in one spelling."""
    if not (texts := [name for name in names if pa.types.is_string(table.type_of(name))]):
        return

    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[list[NumberEvidence]]:
        return (list(map(NumberEvidence.of, batch.columns)) for batch in batches)

    found = engine.scan(table, texts).map(look).collect_all()
    for n, name in enumerate(texts):
        evidence = sum((batch[n] for batch in found), NumberEvidence())
        evidence.check(name, functools.partial(table.describe, name), bool(table.text and table.text.decimal_commas))


def resolve_window(engine: Engine, table: Table, window: Window) -> Window:
    """The window with its column's spelling. One with a length and no end ends at the newest event."""
    name, given, kind = window.column, window.spelling, table.type_of(window.column)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        window = replace(window, spelling=ISO)
    else:
        batches = engine.scan(table, [name]).map(lambda part: (TimeEvidence.of(b[0], name, given) for b in part))
        evidence, needs_unit = sum(batches.collect_all(), TimeEvidence()), (window.length or window.until) is not None
        spelling = evidence.spelling(name, functools.partial(table.describe, name), given, needs_unit)
        window = replace(window, spelling=spelling)
    if window.length is None or window.until is not None:
        return window
    newest = _count_outside(engine, table, window)[1]
    if newest is None:
        raise InputError(f"Column {name!r} holds no time in the past, so --window has no end. Give --as-of.")
    return replace(window, until=newest)


def within(engine: Engine, table: Table, window: Window) -> tuple[Table, Counter[str], int | None]:
    """The rows in the window, the others by reason, and the newest time."""
    ended = resolve_window(engine, table, window)
    kept = table.filter([window.column], lambda batch: sift(len(batch), ended.judge(batch)[1])[0])
    return kept, *_count_outside(engine, table, ended)


def _count_outside(engine: Engine, table: Table, window: Window) -> tuple[Counter[str], int | None]:
    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Counter[str], int | None]]:
        dropped, newest = Counter[str](), None
        for batch in batches:
            times, faults = window.judge(batch)
            usable, outside = sift(len(batch), faults)
            dropped, newest = dropped + outside, latest(newest, newest_of(times.filter(usable)))
        yield dropped, newest

    found = engine.scan(table, [window.column]).map(look).collect_all()
    return sum((dropped for dropped, _ in found), Counter[str]()), latest(*(newest for _, newest in found))
