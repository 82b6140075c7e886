"""One file of delimited text, read strictly: every line becomes a row, or an error names it."""

import csv
import functools
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mfspark.errors import InputError
from mfspark.io.decoding import decoded
from mfspark.io.headers import Line, closing_remark, find_header
from mfspark.options.files import FileFormat
from mfspark.storage.locations import Location

_QUOTED = rb'"[^"]*+(?:""[^"]*+)*+"'
_STAND_IN = "\x1f"  # For a separator of several characters, which CSV parsers don't take.
_SAMPLED_LINES = 200


class DelimitedFile:
    """A file of delimited text, whose separator and `header`, if it has one, are told from its first lines."""

    def __init__(self, file: Location, dialect: FileFormat, first_header: list[str] | None, is_list: bool) -> None:
        self.file, self._dialect, self._quoted = file, dialect, dialect.quote != "no"
        self._content = decoded(file, dialect.encoding)
        self._given_separator = (dialect.sep or max("\t;,|", key=self._regularity)).replace("\\t", "\t")
        self._separator = self._given_separator if len(self._given_separator.encode()) == 1 else _STAND_IN
        self._content = self._plain(self._content)
        sample = list(islice(self._lines(self._content, self._separator), _SAMPLED_LINES))
        self.header, self._skipped, self._width = find_header(file, sample, dialect.header, first_header, is_list)
        start = functools.reduce(lambda at, _: self._content.index(b"\n", at) + 1, range(self._skipped), 0)
        end = len(self._content) - closing_remark(file, self._content[-4096:], self._separator, sample)
        self._content = self._content[start:end]

    def line_of(self, column: int, value: str) -> int | None:
        """The first line that has this value in this column."""
        lines = self._lines(self._plain(decoded(self.file, self._dialect.encoding)), self._separator)
        found = (line.number for line in lines if line.cells[column : column + 1] == [value])
        return next((number for number in found if number > self._skipped), None)

    def _plain(self, content: bytes) -> bytes:
        """The content with a separator of one byte, and without the spaces that align columns or precede quotes."""
        mark = self._separator.encode()
        content, ends = content.replace(self._given_separator.encode(), mark), re.escape(mark) + rb"\n"
        signs = (b"  ", b" \n", b"\n ") if mark == b" " else (mark + b' "', b'" ' + mark)
        padding = rb"(?<![^ \n]) +| +(?=\n)" if mark == b" " else rb'(?<![^%s]) +(?=")| +(?=[%s])' % (ends, ends)
        padded = any(sign in content for sign in signs)
        return re.sub(rb"(%s)|%s" % (_QUOTED, padding), rb"\1", content) if padded else content

    def _lines(self, content: bytes, separator: str) -> Iterator[Line]:
        """The rows that are not empty, read slowly: for the first few, and to place an error."""
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        rows = csv.reader(text, delimiter=separator, quoting=csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE)
        with suppress(csv.Error):  # A huge cell, as a wrong separator or an open quote makes.
            for row in rows:
                if any(cells := [cell.strip() for cell in row]):
                    yield Line(rows.line_num, cells)

    def _regularity(self, separator: str) -> tuple[float, bool, int]:
        """How well a separator cuts the first lines into rows of one width. Commas may be decimal ones."""
        widths = Counter(len(line.cells) for line in islice(self._lines(self._content, separator), _SAMPLED_LINES))
        width = max(widths, key=lambda width: (widths[width] * (width > 1), width), default=1)
        return widths[width] * (width > 1) / (widths.total() or 1), separator in "\t;", width

    def _refusal(self, offset: int, fault: str) -> InputError:
        line = self._skipped + 1 + self._content.count(b"\n", 0, offset)
        return InputError(f"{self.file}, line {line:,}, {fault}")

    def _choose_quoting(self) -> None:
        """Quotes enclose cells, with "" or \\" for a quote inside, or they enclose none and are plain text."""
        ends = re.escape(self._separator.encode()) + rb"\n"
        well_formed = re.compile(rb'(?:(?:%s|[^"%s][^%s]*+|)[%s])*+' % (_QUOTED, ends, ends, ends)).match
        if (reached := well_formed(self._content).end()) == len(self._content):  # type: ignore[union-attr]
            return
        doubled = re.sub(rb'(\\\\)|\\(")', rb"\1\2\2", self._content)
        if (further := well_formed(doubled).end()) == len(doubled):  # type: ignore[union-attr]
            self._content = doubled
        elif self._dialect.quote == "auto" and not re.search(rb'(?<![^%s])"[^"\n]*"[%s]' % (ends, ends), self._content):
            self._quoted = False
        else:
            fault = "has a quote that doesn't enclose a cell. Mend it, or give --quote no if quotes are plain text."
            raise self._refusal(max(reached, further), fault)

    def take_cells(self) -> pa.Table:
        """All rows as trimmed text, with nulls for empty cells. The content is let go, so this works once."""
        names, ragged = [f"column{n}" for n in range(self._width)], []
        if self._quoted and b'"' in self._content:
            self._choose_quoting()

        def judge(row: pyarrow.csv.InvalidRow) -> str:
            ragged.extend([row] if row.text.replace(self._separator, "").strip() else [])
            return "error" if ragged else "skip"

        reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=16 << 20)
        quote = '"' if self._quoted else False
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._separator, quote_char=quote, newlines_in_values=True, invalid_row_handler=judge
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False)
        try:
            cells = pyarrow.csv.read_csv(pa.py_buffer(self._content or b"\n"), reading, parsing, as_text).columns
        except pa.ArrowInvalid as error:
            if not ragged:
                raise InputError(f"Can't read {self.file} as text ({error}). Check --sep and --quote.") from None
            offset = (b"\n" + self._content).find(f"\n{ragged[0].text}\n".encode())
            fault = f"has {ragged[0].actual_columns} cell(s) where {self._width} are expected. Give every row as many"
            raise self._refusal(offset, f"{fault}, quote cells that hold the separator, or check --sep.") from None
        if self._dialect.quote == "auto" and self._quoted and b'"' in self._content:
            self._refuse_swallowed_rows(cells)
        if self._separator != self._given_separator and b'"' in self._content:
            cells = [pc.replace_substring(column, _STAND_IN, self._given_separator) for column in cells]
        del self._content
        cells = [pc.if_else(pc.equal(text, ""), None, text) for text in map(pc.utf8_trim_whitespace, cells)]
        return pa.table(cells, names).filter(functools.reduce(pc.or_, (column.is_valid() for column in cells)))

    def _refuse_swallowed_rows(self, cells: list[pa.ChunkedArray]) -> None:
        """Two stray quotes make one valid cell of the rows between them. A real cell's lines seldom look like rows."""
        for n, column in enumerate(cells):
            long = column.filter(pc.match_substring(column, "\n"))[:100_000].to_pylist()
            lines = (
                (self._separator * n + cell + self._separator * (self._width - 1 - n)).split("\n") for cell in long
            )
            alike = [
                all(line.count(self._separator) == self._width - 1 for line in split if line.strip()) for split in lines
            ]
            if sum(alike) > len(long) / 10:
                offset = self._content.find(long[alike.index(True)].replace('"', '""').encode())
                fault = "starts either one quoted cell of several lines, or several rows with stray quotes."
                raise self._refusal(offset, f"{fault} Give --quote yes for the first, or --quote no.")
