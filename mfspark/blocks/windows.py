"""Passes over a table's time column."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from mfspark.blocks.scans import scan
from mfspark.blocks.workspace import Workspace
from mfspark.errors import InputError
from mfspark.io.ratings import sift
from mfspark.io.table import Table
from mfspark.io.window import Window, latest, newest_of


def settled(workspace: Workspace, table: Table, window: Window) -> Window:
    """A window with a length and no end ends at the newest event."""
    if window.length is None or window.until is not None:
        return window
    newest = _survey(workspace, table, window)[1]
    if newest is None:
        raise InputError(f"Column {window.column!r} holds no time in the past, so --window has no end. Give --as-of.")
    return replace(window, until=newest)


def within(workspace: Workspace, table: Table, window: Window) -> tuple[Table, Counter[str], int | None]:
    """The rows in the window, the others by reason, and the newest time."""
    ended = settled(workspace, table, window)
    return table.filter(lambda batch: sift(len(batch), ended.judge(batch)[1])[0]), *_survey(workspace, table, ended)


def _survey(workspace: Workspace, table: Table, window: Window) -> tuple[Counter[str], int | None]:
    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Counter[str], int | None]]:
        dropped, newest = Counter[str](), None
        for batch in batches:
            times, faults = window.judge(batch)
            usable, own = sift(len(batch), faults)
            dropped, newest = dropped + own, latest(newest, newest_of(times.filter(usable)))
        yield dropped, newest

    found = scan(workspace, table, [window.column]).map(look).collect_all()
    return sum((dropped for dropped, _ in found), Counter[str]()), latest(*(newest for _, newest in found))
