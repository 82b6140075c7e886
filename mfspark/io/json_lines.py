"""One file with a JSON object on each line."""

import json
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from mfspark.errors import InputError
from mfspark.io.decoding import decoded
from mfspark.storage.locations import Location

_EXACT_DOUBLES = 2.0**53


def read_json_lines(file: Location, encoding: str) -> pa.Table:
    """The objects as rows. Text stays text, and whole numbers stay exact."""
    content = decoded(file, encoding)
    if not content.strip():
        return pa.table({})
    rows = _parse(file, content, None)
    # Arrow makes times of text that looks like them, and doubles of integers beyond 63 bits.
    exact = [(field.name, pa.string()) for field in rows.schema if pa.types.is_timestamp(field.type)]
    for name in (field.name for field in rows.schema if field.type == pa.float64()):
        if (pc.max(pc.abs(rows[name])).as_py() or 0) >= _EXACT_DOUBLES:
            whole = not re.search(rb"%s\s*:\s*-?\d*[.eE]" % re.escape(json.dumps(name).encode()), content)
            exact += [(name, pa.decimal128(38, 0))] * whole
    return _parse(file, content, pa.schema(exact)).select(rows.column_names) if exact else rows


def _parse(file: Location, content: bytes, known: pa.Schema | None) -> pa.Table:
    reading = pyarrow.json.ReadOptions(block_size=16 << 20)
    try:
        return pyarrow.json.read_json(pa.py_buffer(content), reading, pyarrow.json.ParseOptions(explicit_schema=known))
    except pa.ArrowInvalid as error:
        cause, line = re.sub(r" in row \d+", "", str(error)), _first_bad_line(content)
        raise InputError(
            f"{file}{f', line {line:,},' if line else ''} is not JSON lines ({cause}). "
            "Write one object on each line, with one type for each field."
        ) from None


def _first_bad_line(content: bytes) -> int | None:
    """The first line that is no object, or that gives a field another type. Arrow counts only within its blocks."""
    kinds: dict[str, type] = {}
    for number, line in enumerate(content.splitlines(), 1):
        try:
            fields = json.loads(line.strip() or "{}", parse_int=float).items()
        except (ValueError, AttributeError):
            return number
        if any(kinds.setdefault(name, type(value)) is not type(value) for name, value in fields if value is not None):
            return number
    return None
