"""Telling a text file's rows from what stands around them: titles, comments, the header and a closing remark."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from mfspark.errors import InputError
from mfspark.io.columns import PANDAS_INDEX, could_be_id
from mfspark.io.spellings import GAPS, NUMBER
from mfspark.progress import log
from mfspark.storage.locations import Location


class Line(NamedTuple):
    """A row of a text file, and the number of the line on which it ends."""

    number: int
    cells: list[str]


def find_header(
    file: Location, lines: list[Line], mode: str, first_header: list[str] | None, is_list: bool
) -> tuple[list[str] | None, int, int]:
    """From a file's first lines: its header if it has one, the number of lines above its rows, and their width.

    `mode` is --header, and `first_header` is that of the table's first file. `is_list` allows a single column.
    """
    comments = next((n for n, line in enumerate(lines) if not re.match(r"#(\s|#|$)", line.cells[0])), len(lines))
    rows = lines[comments:]
    if not rows:
        return None, lines[-1].number if lines else 0, 1
    width = max(Counter(len(line.cells) for line in reversed(rows)).items(), key=lambda pair: pair[1] + (pair[0] > 1))[
        0
    ]
    if width == 1 and not is_list:
        example = rows[0].cells[0][:60]
        raise InputError(
            f"{file} reads as one column ({example!r}). Name its separator, as in --sep '::' or --sep ' '."
        )
    filled = [sum(map(bool, line.cells)) * (len(line.cells) == width) for line in rows]
    titles = next(n for n, count in enumerate(filled) if 2 * count > max(filled))
    top, below = rows[titles], [line.cells for line in rows[titles + 1 :] if len(line.cells) == width]
    if mode != "no" and _is_header(file, top.cells, below, first_header, mode == "yes" and not titles):
        if len(below) > 2 and _are_units(below[0], below[1:]):
            raise InputError(f"{file} has units or a second header below line {top.number}: {below[0]}. Remove them.")
        if titles:
            log.info("Skipped %d title line(s) above the header of %s", titles, file)
        return [top.cells[0].lstrip("# "), *top.cells[1:]], top.number, width
    above = lines[comments + titles - 1] if comments + titles else Line(0, [])
    names = [cell.lstrip("# ") for cell in above.cells]
    if mode != "no" and names and all(re.fullmatch(r"[^\W\d][^:]*", name) for name in names):
        if len(names) == width > 1:  # NumPy writes its header as a comment.
            return names, above.number, width
        if len(names) == width - 1 > 1 and len({row[0] for row in below}) == len(below):  # R's lacks the row names.
            return [PANDAS_INDEX, *names], above.number, width
    numbered = _are_numbers([row[0] for row in below])
    remarks = 0
    for first, *rest in (line.cells for line in rows[:titles]):
        if not first.startswith("#") and (any(rest) or not numbered or _are_numbers([first])):
            break  # It may be a row with gaps, or a broken one.
        log.info("Skipped the line %r at the top of %s", first[:60], file)
        remarks += 1
    return None, lines[comments + remarks - 1].number if comments + remarks else 0, width


def closing_remark(file: Location, tail: bytes, separator: str, lines: list[Line]) -> int:
    """How many of a file's last bytes are a remark such as "(56 rows)", which only a column of numbers gives away."""
    text = tail.decode(errors="replace")
    above, _, last = text.rstrip(f"{separator} \n").rpartition("\n")
    first, _, rest = last.partition(separator)
    if rest and re.fullmatch(r'"?(grand )?totals?:?"?', first.strip(), re.IGNORECASE):
        raise InputError(f"{file} ends with a {first!r} row, which would be taken for data. Remove it.")
    firsts = [line.cells[0] for line in lines if len(line.cells) > 1][1:-1]
    if rest or not above or not _are_numbers(firsts) or _are_numbers([first.strip('" ')]):
        return 0
    log.info("Skipped the line %r at the end of %s", first[:60], file)
    return len(text[len(above) + 1 :].encode())


def _is_header(
    file: Location, top: list[str], below: list[list[str]], first_header: list[str] | None, said: bool
) -> bool:
    """Whether a row names the columns: it has no number, or a word on top of a column of numbers."""
    columns = [[row[n] for row in below] for n in range(len(top))]
    words = [cell.lower() not in GAPS and not _are_numbers([cell]) for cell in top]
    over_numbers = any(word and _are_numbers(column) for word, column in zip(words, columns, strict=True))
    if first_header:  # A table that was cut into chunks has its header in the first alone.
        shared = {name.lower() for name in first_header if name} & {cell.lower() for cell in top}
        return 2 * len(shared) > len(top) or (
            over_numbers and all(word or not cell for word, cell in zip(words, top, strict=True))
        )
    if said or over_numbers:
        return True
    if all(word or not cell for word, cell in zip(words, top, strict=True)):
        return len(top) > 1 or could_be_id(top[0])  # In a bare list of text ids, only its name tells a header.
    return _counts_columns(file, top, columns)


def _are_units(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row has no number, but a word on top of numbers and nothing on top of words."""
    numeric = [_are_numbers([other[n] for other in below]) for n in range(len(row))]
    written = [n for n, cell in enumerate(row) if cell.lower() not in GAPS]
    return bool(written) and all(numeric[n] and not _are_numbers([row[n]]) for n in written)


def _counts_columns(file: Location, top: list[str], columns: list[list[str]]) -> bool:
    """Whether a row of evenly rising whole numbers, such as pandas' 0,1,2 or a run of years, is a header."""
    start = 0 if top[0].isdecimal() else 1
    labels = [int(cell) for cell in top[start:] if cell.isdecimal()]
    steps = {after - before for before, after in pairwise(labels)}
    if len(labels) < len(top) - start or len(steps) != 1 or min(steps) <= 0:
        return False
    if not top[0] or all(any(re.search(r"[.,]\d*[1-9]", cell) for cell in column) for column in columns[start:]):
        return True
    same_user_follows = len(top) <= 4 and columns[0][:1] == top[:1]
    if (len(labels) >= 4 or labels[:2] == [0, 1]) and not same_user_follows:
        raise InputError(f"The first row of {file} could be a header of numbers or data. Give --header yes or no.")
    return False


def _are_numbers(cells: list[str]) -> bool:
    written = [cell for cell in cells if cell.lower() not in GAPS]
    return bool(written) and all(re.match(NUMBER, cell) for cell in written)
