"""From files of delimited text to one table, whose columns are named and typed for the job that reads it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import whole
from mfspark.errors import InputError
from mfspark.io import columns, headerless, spellings
from mfspark.io.decoding import require_within_limit
from mfspark.io.inference import NumberEvidence, TimeEvidence
from mfspark.io.listing import DataFile, partition_types
from mfspark.io.table import TextOrigin
from mfspark.io.text import DelimitedFile
from mfspark.options.files import FileFormat

_WHOLE = r"^(0|-?[1-9]\d{0,17})(\.0{1,2})?$"
_ROWS_A_CHUNK = 1 << 20
_CODE = r"^0\d+$|^\d{16,}$"
_SURVIVES_AS_NUMBER = r"^(0|-?[1-9]\d{0,17}|-?(0|[1-9]\d{0,6})\.(0|\d{0,7}[1-9]))$"


@dataclass(frozen=True)
class Usage:
    """What a job will do with a table's columns. Text needs this, as it has no types and maybe no names."""

    named: Mapping[str, str] = field(default_factory=dict)
    """The columns that options name, by role: user, item, rating, event, time or id."""
    trained: Mapping[str, str] = field(default_factory=dict)
    """The same for the columns that a model was trained with."""
    header: Sequence[str] | None = None
    """The names that a model's training file was given, if it had no header."""
    time_format: str | None = None
    layout: str = "ratings"
    """ratings, matrix, either of those, or list for a column of ids."""
    needed: Collection[str] | None = None
    """For a job that passes its input through: the columns that it reads, besides those with a role."""

    @staticmethod
    def roles_in(options: Mapping[str, object]) -> dict[str, str]:
        """The columns that some options name, by role."""
        return {
            name[:-4]: str(given)
            for name, given in options.items()
            if name.endswith("_col") and given and name != "features_col"
        }

    @property
    def numbers_rows(self) -> bool:
        """Whether the job may name the rows by their positions in the files."""
        return self.layout in ("matrix", "either") and self.needed is None and "id" not in self.named

    def has_role(self, name: str, *roles: str) -> bool:
        """Whether a column has one of the roles, by an option, by the model or by its usual name."""
        named = [given[role] for given in (self.named, self.trained) for role in roles if role in given]
        return columns.is_among(name, named) or any(columns.is_usual(name, role) for role in roles if role != "time")


def read_text(files: list[DataFile], dialect: FileFormat, usage: Usage) -> tuple[pa.Table, pa.Table, TextOrigin]:
    """The rows with typed columns, the same rows as they should pass through the job, and their origin."""
    cells, parts = _all_cells(files, dialect, usage.layout == "list")
    first = parts[0][0]
    unnamed = [name for name in cells.column_names if name.startswith("column") and name not in (first.header or ())]
    while unnamed and unnamed[-1] == cells.column_names[-1] and cells.columns[-1].null_count == len(cells):
        cells = cells.drop_columns(unnamed.pop())  # Each line ends with a separator.
    coded = [whole(column.dictionary_encode()) for column in cells.columns]
    evidence = [NumberEvidence.of(column.dictionary) for column in coded]
    commas = any("decimal comma" in one.examples and "word" not in one.examples for one in evidence)
    stored, names, hint = cells.column_names, cells.column_names, ""
    if not first.header:
        names, hint = _positional_names(coded[: len(unnamed)], evidence, usage)
        names += stored[len(names) :]

    def place_of(name: str, value: str) -> str | None:
        for part, columns_of_part in parts:
            if line := part.line_of(columns_of_part.index(stored[names.index(name)]), value):
                return f"{part.file}, line {line:,}"
        return None

    typed, passed = [], []
    for n, (name, text) in enumerate(zip(names, coded, strict=True)):
        known = name if first.header or name in columns.HEADERLESS else f"column{n}"
        is_id, is_time = usage.has_role(known, "user", "item", "id"), usage.has_role(known, "time")
        typed.append(_typed(text, evidence[n], commas, is_id, usage.time_format if is_time else None))
        is_read = usage.needed is None or is_id or is_time or usage.has_role(known, "rating")
        is_read = is_read or columns.is_among(known, usage.needed or ())
        passed.append(typed[-1] if is_read or _all_match(text.dictionary, _SURVIVES_AS_NUMBER) else cells.column(n))
    return pa.table(typed, names), pa.table(passed, names), TextOrigin(not first.header, hint, commas, place_of)


def _all_cells(
    files: list[DataFile], dialect: FileFormat, is_list: bool
) -> tuple[pa.Table, list[tuple[DelimitedFile, list[str]]]]:
    """The files' cells with their partition folders' values, and each file that has rows with its columns' order."""
    parts, tables, expected = list[tuple[DelimitedFile, list[str]]](), list[pa.Table](), list[str]()
    partitioned = partition_types(files)
    for file in files:
        part = DelimitedFile(file.place, dialect, parts[0][0].header if parts else None, is_list)
        rows = part.take_cells()
        if not part.header and not len(rows):  # Spark writes an empty file for an empty partition.
            continue
        written = [name or (f"column{n}" if n else columns.PANDAS_INDEX) for n, name in enumerate(part.header or ())]
        expected = expected or written or rows.column_names
        spelled = {name.lower(): name for name in expected}
        if len(spelled) < len(expected):
            raise InputError(f"The header of {part.file} repeats a name: {written}. Rename one, or give --header no.")
        names = [spelled.get(name.lower(), name) for name in written] or expected
        if sorted(names) != sorted(expected) or rows.num_columns != len(names):
            found = written or rows.column_names
            raise InputError(
                f"{part.file} has columns {found}, but {parts[0][0].file} has {expected}. Read them apart."
            )
        rows = _without_repeats_of(part.header, rows).rename_columns(names)
        for name in (name for name in partitioned if name not in names):
            rows = rows.append_column(name, pa.repeat(pa.scalar(file.partition[name], pa.string()), len(rows)))
        parts.append((part, rows.column_names))
        tables.append(rows.select(parts[0][1]))
        require_within_limit(sum(table.nbytes for table in tables) // 2)  # Offsets about double a short cell.
    if not parts:
        raise InputError(f"{files[0].place} is empty. Check the export that wrote it.")
    return pa.concat_tables(tables), parts


def _without_repeats_of(header: list[str] | None, rows: pa.Table) -> pa.Table:
    """Files that were joined end to end have their header again among the rows."""
    if not header or pc.index(rows.columns[-1], header[-1]).as_py() < 0:
        return rows
    alike = (pc.equal(column.fill_null(""), name) for column, name in zip(rows.columns, header, strict=True))
    return rows.filter(pc.invert(functools.reduce(pc.and_, alike)))


def _positional_names(
    cells: list[pa.DictionaryArray], evidence: list[NumberEvidence], usage: Usage
) -> tuple[list[str], str]:
    """The names for a file without a header, and the reason if some roles can't be assumed."""
    width = len(cells)
    if usage.layout in ("matrix", "list"):
        return headerless.names_for(width, {}), ""
    if usage.header and len(usage.header) == width:
        given = headerless.positions_of(usage.named, usage.header)
        known = {name: n for n, name in enumerate(usage.header) if n not in given.values()}
        return headerless.names_for(width, known | given), ""
    typed = [_typed(text[:1_000_000], found, False, False, None) for text, found in zip(cells, evidence, strict=False)]
    rows, given = pa.table(typed, headerless.names_for(width, {})), headerless.positions_of(usage.named)
    roles, hint = headerless.guessed_roles(rows, given, usage.layout == "either")
    return headerless.names_for(width, roles), hint


def _typed(
    coded: pa.DictionaryArray, evidence: NumberEvidence, commas: bool, is_id: bool, time_format: str | None
) -> pa.ChunkedArray:
    """The column as whole numbers or, unless it holds ids, as truth values, numbers or times; else as it is."""
    text, typed = spellings.filled(coded.dictionary), spellings.unified(coded.dictionary) if is_id else None
    if time_format:
        pass
    elif "word" not in evidence.examples and _all_match(text, _WHOLE):
        typed = pc.replace_substring_regex(text, r"\.0+$", "").cast(pa.int64())
    elif not is_id and _all_match(text, "(?i)^(true|false)$"):
        typed = pc.equal(pc.utf8_lower(text), "true")
    elif not is_id and "word" not in evidence.examples and not pc.any(pc.match_substring_regex(text, _CODE)).as_py():
        with suppress(InputError):  # It stays text, and a job that needs it as numbers says why it isn't.
            evidence.check("", repr, commas)
            typed = pa.array(spellings.numbers(text, ""), from_pandas=True)
    could_be_times = time_format or (not is_id and evidence.examples.get("word", "")[-1:] in tuple("0123456789ZCMm"))
    if could_be_times and (spelling := TimeEvidence.of(text, "", time_format).complete_spelling()):
        typed = spellings.instants(text, spelling, "").cast(pa.timestamp("us"))
    values, step = coded.dictionary if typed is None else typed, _ROWS_A_CHUNK
    return pa.chunked_array(
        [values.take(coded.indices[lo : lo + step]) for lo in range(0, len(coded), step)], values.type
    )


def _all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())
