"""Numbers and times as people write them. `inference.py` decides which spelling a whole column has."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import is_number, whole
from mfspark.errors import InputError

NUMBER = r"(?i)^[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf|infinity)$"
GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
ISO, EPOCH = "iso", "epoch"
DAYS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d %b %Y"]
DAYS += ["%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_UNITS = {"days": 864e8, "spreadsheet": 864e8, "seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0}
_SPREADSHEET_DAYS_TO_1970 = 25_569


def filled(text: pa.Array) -> pa.Array:
    """The text trimmed, with null for the usual marks of a gap."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(GAPS)), None, text)


def unified(ids: pa.Array) -> pa.Array:
    """Ids in which one that looks just like another, but for its kind of spaces or accents, becomes that other."""
    plain = whole(pc.utf8_trim_whitespace(pc.replace_substring(ids, "\xa0", " ")))
    if (accented := pc.invert(pc.string_is_ascii(plain)).fill_null(False)).true_count:
        # Not Arrow's utf8_normalize, whose older releases never compose.
        composed = [unicodedata.normalize("NFC", id_) for id_ in plain.filter(accented).to_pylist()]
        plain = pc.replace_with_mask(plain, accented, pa.array(composed, plain.type))
    return ids if plain.equals(whole(ids)) else pc.if_else(pc.is_in(plain, ids), plain, ids)


def matching(text: pa.Array, pattern: str) -> pa.Array:
    """The text with null wherever it doesn't match."""
    return pc.if_else(pc.match_substring_regex(text, pattern), text, None)


def numbers(values: pa.Array, name: str) -> np.ndarray:
    """A column as floats, with NaN for its gaps and for text that is no number. A comma is a decimal one."""
    if pa.types.is_string(values.type):
        coded = values.dictionary_encode()
        text = pc.utf8_lower(filled(coded.dictionary))
        text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
        values = pc.replace_substring(matching(text, NUMBER), ",", ".").cast(pa.float64()).take(coded.indices)
    elif not (is_number(values.type) or pa.types.is_boolean(values.type) or pa.types.is_null(values.type)):
        raise InputError(f"Column {name!r} holds {values.type}, not numbers. Name a numeric column.")
    floats = values if values.type == pa.float32() else values.cast(pa.float64(), safe=False)
    return floats.to_numpy(zero_copy_only=False)


def instants(values: pa.Array, spelling: str, name: str) -> pa.Array:
    """Times as int64 microseconds since 1970, with null for what doesn't fit. Those with no zone count as UTC."""
    if pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us", getattr(values.type, "tz", None)), safe=False).cast(pa.int64())
    if spelling == EPOCH or spelling in _UNITS:
        count = numbers(values, name).astype(np.float64) - _SPREADSHEET_DAYS_TO_1970 * (spelling == "spreadsheet")
        # From 1973 to the year 5000, counts of seconds, milliseconds, microseconds and nanoseconds don't overlap.
        unit = _UNITS.get(spelling) or np.select(
            [count < 10.0**n for n in (8, 11, 14, 17)], [np.nan, 1e6, 1e3, 1], 1e-3
        )
        return pa.array(np.round(count * unit), mask=~(np.abs(count * unit) < 2e17)).cast(pa.int64(), safe=False)
    coded = values.dictionary_encode()
    distinct = coded.dictionary.cast(pa.int64(), safe=False) if is_number(values.type) else coded.dictionary
    text = filled(distinct.cast(pa.string()))
    times = _by_day_and_clock(text, spelling) if spelling in DAYS else _by_format(text, spelling)
    return instants(times, spelling, name).take(coded.indices)


def _by_day_and_clock(text: pa.Array, day: str) -> pa.Array:
    times = pc.coalesce(*(pc.strptime(text, day + clock, "us", error_is_null=True) for clock in _CLOCKS))
    # Arrow takes 26 for a whole year, and 31 February for 3 March.
    rolled = pc.and_(pc.less(pc.day(times), 4), pc.match_substring_regex(text, r"(^|[/. -])(29|30|31)[/., -]"))
    return pc.if_else(pc.or_(rolled, pc.less(pc.year(times), 1000)), None, times)


def _by_format(text: pa.Array, spelling: str) -> pa.Array:
    import pandas as pd  # Slow to import, and only times in text need it.

    if spelling == ISO:  # Also 202603 and 20260301120000, and what databases add to mean UTC.
        text = matching(text, r"^\d{4}[-/.]\d|^(19|20)\d\d(\d\d){0,5}(T\d|$)")
        for old, new in (r"^(\d{4})(\d\d)$", r"\1-\2"), (r"^(\d{8})(\d+)$", r"\1T\2"), (" UTC$", "Z"):
            text = pc.replace_substring_regex(text, old, new)
    try:
        form = "ISO8601" if spelling == ISO else spelling
        return pa.array(pd.to_datetime(text.to_pandas(), format=form, errors="coerce", utc=True))
    except ValueError as error:
        raise InputError(f"Can't use --time-format {spelling!r} ({error}). Give one such as %d/%m/%Y.") from None
