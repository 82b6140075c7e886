"""Delimited text files, read on the driver."""

import functools
import re
from collections.abc import Collection
from contextlib import suppress
from glob import escape
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mfspark.errors import InputError
from mfspark.io import spellings
from mfspark.io.columns import HEADERLESS, PANDAS_INDEX, could_be_id
from mfspark.io.locations import Location
from mfspark.options.jobs import Text
from mfspark.progress import log

MAX_BYTES = 4 << 30
_WHOLE = r"^(0|-?[1-9]\d{0,17})(\.0{1,2})?$"


def read_text(files: list[Location], dialect: Text, named: Collection[str], list_only: bool) -> tuple[pa.Table, bool]:
    """The files' rows with typed columns, and whether they lack a header.

    Columns that are `named` as ids, or could be, become numbers only where that keeps their exact values.
    `list_only` says that a single column is expected.
    """
    size = sum(status.size for file in files if (status := file.status()))
    if size > MAX_BYTES:
        raise InputError(f"The text input is {size / 2**30:.1f} GB, over the limit of 4 GB. Convert it to Parquet.")
    parts = [_with_header(file, _cells(file, dialect), dialect.header, named, list_only) for file in files]
    first, headerless = parts[0]
    for file, (part, _) in zip(files, parts, strict=True):
        if sorted(part.column_names) != sorted(first.column_names):
            raise InputError(f"{file} has columns {part.column_names}, but {files[0]} has {first.column_names}.")
    rows = pa.concat_tables(part.select(first.column_names) for part, _ in parts)
    exact = [could_be_id(name, named) for name in rows.column_names]
    return pa.table(list(map(_typed, rows.columns, exact)), rows.column_names), headerless


def _cells(file: Location, dialect: Text) -> pa.Table:
    import duckdb  # Slow to import, and only text needs it.

    separator: dict[str, Any] = {} if dialect.sep is None else {"sep": dialect.sep.replace("\\t", "\t")}
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET enable_progress_bar = false")
            # Left to guess, DuckDB skips rows that start with # or precede a longer one, and misses a late quote.
            read = connection.read_csv(
                escape(file.path), header=False, all_varchar=True, null_padding=True, comment="", quotechar='"',
                encoding=dialect.encoding, hive_partitioning=False, parallel=False, **separator,
            )  # fmt: skip
            return pa.table(read)
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        cause = " ".join(str(error).split("Possible")[0].split())[:300]
        raise InputError(
            f"Can't read {file} as Parquet or as text ({cause}). Check --sep, --encoding and its line ends."
        ) from None


def _with_header(
    file: Location, cells: pa.Table, header: str, named: Collection[str], list_only: bool
) -> tuple[pa.Table, bool]:
    columns = [pc.utf8_trim_whitespace(column) for column in cells.columns]
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    while columns and columns[-1].null_count == len(columns[-1]):
        columns.pop()
    if not columns:
        raise InputError(f"{file} is empty. Check the export that wrote it.")
    if len(columns) == 1 and not list_only:
        example = columns[0].drop_null()[0].as_py()[:60]
        raise InputError(
            f"{file} reads as one column ({example!r}). Name its separator, as in --sep '::' or --sep ' '."
        )
    written = functools.reduce(pc.or_, (column.is_valid() for column in columns))
    cells = pa.table(columns, [f"column{n}" for n in range(len(columns))]).filter(written)

    titles = int(cells.columns[-1][:20].is_valid().to_numpy().argmax())
    if titles and _is_header(cells.slice(titles)):
        log.info("Skipped %d title line(s) above the header of %s", titles, file)
        cells = cells.slice(titles)
    cells = _without_footer(file, cells)
    # In a bare list of text ids, nothing but its name tells a header from the first id.
    top = cells.column(0)[0].as_py()
    bare = len(columns) == 1 and not could_be_id(top, named) and not _has_numbers_below(cells.column(0))
    if header == "no" or (header == "auto" and (bare or not _is_header(cells))):
        return cells.rename_columns([*HEADERLESS, *cells.column_names[len(HEADERLESS) :]][: len(columns)]), True
    names = [column[0].as_py() for column in cells.columns]
    if names[-1] is None:
        raise InputError(f"Some rows of {file} have more cells than its header. Quote cells that hold the separator.")
    names = [name or (f"column{n}" if n else PANDAS_INDEX) for n, name in enumerate(names)]
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"The header of {file} repeats a name: {', '.join(names)}. Rename one, or give --header no.")
    filled = [n for n, column in enumerate(cells.columns) if column.null_count < len(column)]
    return cells.slice(1).rename_columns(names).select(filled), False


def _without_footer(file: Location, cells: pa.Table) -> pa.Table:
    first, *rest = (column[-1].as_py() for column in cells.columns)
    if rest and re.fullmatch(r"(grand )?totals?:?", first or "", re.IGNORECASE) and any(rest):
        raise InputError(f"{file} ends with a {first!r} row, which would be taken for data. Remove it.")
    above = spellings.filled(cells.column(0)[-100:-1].combine_chunks()[1:])
    if (
        rest
        and not any(rest)
        and spellings.all_match(above, spellings.NUMBER)
        and not re.match(spellings.NUMBER, first)
    ):
        log.info("Skipped the line %r at the end of %s", first[:60], file)
        return cells.slice(0, len(cells) - 1)
    return cells


def _is_header(cells: pa.Table) -> bool:
    """Whether the first row holds no number, or a word on top of a column of numbers."""
    tops = [spellings.filled(column[:1].combine_chunks()) for column in cells.columns]
    words = [not spellings.all_match(top, spellings.NUMBER) for top in tops]
    if all(word or not top[0].is_valid for word, top in zip(words, tops, strict=True)):
        return True
    return any(word and _has_numbers_below(column) for word, column in zip(words, cells.columns, strict=True))


def _has_numbers_below(column: pa.ChunkedArray) -> bool:
    below = spellings.filled(column[1:1000].combine_chunks())
    return spellings.all_match(below, spellings.NUMBER) and below.null_count < len(below)


def _typed(column: pa.ChunkedArray, exact: bool) -> pa.ChunkedArray:
    distinct = column.unique()
    text = spellings.filled(distinct)
    typed = None
    if spellings.all_match(text, _WHOLE):
        typed = pc.replace_substring_regex(text, r"\.0+$", "").cast(pa.int64())
    elif not exact and not pc.any(pc.match_substring_regex(text, r"^0\d+$|^\d{16,}$")).as_py():
        for parse in spellings.parse_numbers, spellings.parse_times:
            with suppress(InputError):  # It stays text, and a job that needs it as more says why it isn't.
                typed = parse(text, "") if typed is None else typed
    return column.cast(pa.string()) if typed is None else typed.take(pc.index_in(column, distinct))
