"""Numbers and times as people write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.errors import InputError
from mfspark.io.schemas import is_number

NUMBER = r"(?i)^[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)$"
_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]
_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_DAYS = ["%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d"]
_DAYS += ["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%d %B %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_MICROSECONDS = pa.timestamp("us")


def filled(text: pa.Array) -> pa.Array:
    """Trimmed, with null for the usual marks of a gap."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_MISSING)), None, text)


def all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


def numbers(values: pa.Array, name: str) -> np.ndarray:
    """A column as floats, with NaN for its gaps."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        coded = values.dictionary_encode()
        values = parse_numbers(filled(coded.dictionary), name).take(coded.indices)
    elif not (is_number(values.type) or pa.types.is_boolean(values.type) or pa.types.is_null(values.type)):
        raise InputError(f"Column {name!r} holds {values.type}, not numbers. Name a numeric column.")
    if values.type != pa.float32():
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)


def parse_numbers(text: pa.Array, name: str) -> pa.Array:
    lower = pc.utf8_lower(text)
    if all_match(lower, "^(true|false)$"):
        return pc.equal(lower, "true")
    if words := text.filter(pc.invert(pc.match_substring_regex(text, NUMBER))):
        raise InputError(
            f"Column {name!r} holds {words[0].as_py()!r}, which is not a plain number. Name a numeric column, "
            "mend the value, or give words a weight with --event-col and --event-weights."
        )
    commas = text.filter(pc.match_substring(text, ","))
    if commas and all_match(commas, _THOUSANDS):
        raise InputError(
            f"Column {name!r} holds {commas[0].as_py()!r}, whose comma could mark thousands or decimals. "
            "Save the numbers without separators and with a decimal point."
        )
    return pc.replace_substring(text, ",", ".").cast(pa.float64())


def instants(values: pa.Array, name: str) -> pa.Array:
    """A column of times as int64 microseconds since 1970. Times with no zone count as UTC."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        text = filled(values)
        values = parse_numbers(text, name) if all_match(text, NUMBER) else parse_times(text, name)
    if pa.types.is_date(values.type):
        values = values.cast(_MICROSECONDS)
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us", values.type.tz), safe=False).cast(pa.int64())
    count = numbers(values, name).astype(np.float64)
    size = np.abs(count)
    calendar = (count >= 19000101) & (count <= 21001231)
    if calendar.any() and (calendar | np.isnan(count)).all():
        days = pc.strptime(values.cast(pa.int64(), safe=False).cast(pa.string()), "%Y%m%d", "us", error_is_null=True)
        if days.null_count == values.null_count:
            return days.cast(pa.int64())
    # Between 1973 and the year 5000, seconds, milliseconds, microseconds and nanoseconds don't overlap.
    scaled = count * np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1], 1e-3)
    return pa.array(np.round(scaled), mask=~np.isfinite(scaled)).cast(pa.int64(), safe=False)


def parse_times(text: pa.Array, name: str) -> pa.Array:
    for iso in _MICROSECONDS, pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        try:
            return text.cast(iso).cast(pa.timestamp("us", iso.tz), safe=False)
        except pa.ArrowInvalid:
            continue
    first, readings = text.drop_null()[:1], list[pa.Array]()
    for spelling in (day + clock for day in _DAYS for clock in _CLOCKS):
        sample = pc.strptime(first, spelling, "us", error_is_null=True)
        if not sample.null_count and pc.year(sample)[0].as_py() > 1000:
            read = pc.strptime(text, spelling, "us", error_is_null=True)
            if read.null_count == text.null_count and not any(read.equals(other) for other in readings):
                readings.append(read)
    if len(readings) == 1:
        return readings[0]
    fault = "could be day-first or month-first" if readings else "are not times in one known spelling"
    raise InputError(f"The values of {name!r}, such as {first[0].as_py()!r}, {fault}. Write them as 2026-03-01 18:00.")
