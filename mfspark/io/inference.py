"""One reading for a whole column of text or of times, however its rows are batched.

Each batch gives evidence, the evidence adds up in any order, and the driver then decides or refuses.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import is_number
from mfspark.errors import InputError
from mfspark.io import spellings
from mfspark.io.spellings import DAYS, EPOCH, ISO, NUMBER
from mfspark.progress import log

Describe = Callable[[str], str]
"""Gives a column's value for a message, with its file and line where those are known."""

COUNTER = "seconds"
"""The spelling assumed for numbers that are no known times. It keeps their order, whatever they count."""

_SAMPLED_VALUES = 64
_MOST_MISFITS = 0.01
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class NumberEvidence:
    """An example of each way in which a column of text writes its numbers."""

    examples: dict[str, str] = field(default_factory=dict)
    """By `word`, `comma`, `point`, and `decimal comma` or `decimal point` where the mark can't group thousands."""

    @classmethod
    def of(cls, column: pa.Array) -> Self:
        """The evidence in some of a column's values."""
        text = spellings.filled(column.unique()).drop_null()
        plain = pc.match_substring_regex(text, f"{NUMBER}|^(true|false)$")
        kinds = {"word": text.filter(pc.invert(plain))}
        for name, mark in ("comma", ","), ("point", "."):
            kinds[name] = marked = text.filter(pc.and_(plain, pc.match_substring(text, mark)))
            kinds[f"decimal {name}"] = marked.filter(pc.invert(pc.match_substring_regex(marked, _GROUPED)))
        return cls({kind: values[0].as_py() for kind, values in kinds.items() if len(values)})

    def __add__(self, other: Self) -> Self:
        return type(self)(other.examples | self.examples)

    def check(self, name: str, describe: Describe, decimal_commas_nearby: bool = False) -> None:
        """Refuse a column that is not numbers, or whose marks could mean two things."""
        found = self.examples
        if "word" in found:
            raise InputError(
                f"Column {name!r} holds {describe(found['word'])}, which is not a plain number. Name a numeric "
                "column, mend the value, or give words a weight with --event-col and --event-weights."
            )
        ambiguous = {
            "point": "comma" in found or (decimal_commas_nearby and "decimal point" not in found),
            "comma": "decimal comma" not in found,
        }
        for mark in (mark for mark in ambiguous if ambiguous[mark] and mark in found):
            raise InputError(
                f"Column {name!r} holds {describe(found[mark])}, whose {mark} could mark thousands or decimals. "
                "Save all numbers without separators and with a decimal point."
            )


@dataclass(frozen=True)
class _Fit:
    """How one spelling fits a column."""

    count: int = 0
    checksum: int = 0
    misfit: str | None = None
    low: float = np.inf
    high: float = -np.inf

    def __add__(self, other: Self) -> Self:
        sums = self.count + other.count, (self.checksum + other.checksum) % 2**64
        return type(self)(*sums, self.misfit or other.misfit, min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class TimeEvidence:
    """How well each spelling fits a column's values. Gaps and placeholders such as 0 are left out."""

    count: int = 0
    example: str | None = None
    fits: dict[str, _Fit] = field(default_factory=dict)

    @classmethod
    def of(cls, column: pa.Array, name: str, given: str | None) -> Self:
        """The evidence in some of a column's values. `given` is --time-format, the only spelling then tried."""
        if is_number(column.type):
            column = column.filter(~np.isin(np.nan_to_num(spellings.numbers(column, name)), (0, -1)))
        elif pa.types.is_string(column.type):
            column = spellings.filled(column)
            column = column.filter(pc.invert(pc.match_substring_regex(column, r"^(-1|[0\W]+)$")))
        else:
            raise InputError(f"Column {name!r} holds {column.type}, not times. Check --time-col.")
        sample, fits = column[:: max(1, len(column) // _SAMPLED_VALUES)], {}
        for spelling in [given] if given else [ISO, *DAYS, EPOCH, COUNTER]:
            if given or spellings.instants(sample, spelling, name).null_count < len(sample):
                times = spellings.instants(column, spelling, name)
                misfits, read = column.filter(times.is_null()), times.drop_null().to_numpy()
                span = (read.min(), read.max()) if len(read) else ()
                fits[spelling] = _Fit(len(read), int(read.sum()), str(misfits[0]) if len(misfits) else None, *span)
        return cls(len(column), str(column[0]) if len(column) else None, fits)

    def __add__(self, other: Self) -> Self:
        fits = {name: self.fits.get(name, _Fit()) + other.fits.get(name, _Fit()) for name in self.fits | other.fits}
        return type(self)(self.count + other.count, self.example or other.example, fits)

    def complete_spelling(self) -> str | None:
        """The spelling that fits every value, if just one does."""
        whole = {fit.checksum: name for name, fit in self.fits.items() if fit.count == self.count and name != COUNTER}
        return next(iter(whole.values())) if len(whole) == 1 else None

    def spelling(self, name: str, describe: Describe, given: str | None, needs_unit: bool) -> str:
        """The column's spelling. `needs_unit` says that lengths of time matter, and not the order alone."""
        if not self.count:
            return given or COUNTER
        counts = {spelling: self.fits.get(spelling, _Fit()).count for spelling in (ISO, *DAYS, EPOCH, COUNTER)}
        # Any number could be a count, so a count is the last resort, and digits that spell dates are dates.
        calendar = max((ISO, *DAYS), key=counts.__getitem__)
        best = given or next((one for one in (calendar, EPOCH, COUNTER) if 2 * counts[one] > self.count), calendar)
        fit = self.fits.get(best, _Fit())
        misfits, example = self.count - fit.count, str(fit.misfit or self.example)
        if misfits > _MOST_MISFITS * self.count:
            fault = "the column's other times" if fit.count else "--time-format" if given else "any known spelling"
            raise InputError(
                f"Column {name!r} holds {describe(example)}, and {misfits:,} such value(s), which don't fit {fault}. "
                "Mend them, or name their spelling with --time-format, as in '%d/%m/%Y %H:%M'."
            )
        for rival in (one for one in DAYS if one in self.fits and best in DAYS and not given):
            if self.fits[rival].checksum != fit.checksum and counts[rival] >= fit.count - misfits:
                raise InputError(
                    f"The values of {name!r}, such as {self.example!r}, could be day-first or month-first. "
                    f"Give --time-format {best} or --time-format {rival}."
                )
        runs_from_zero, reaches_1973 = fit.low < 1e11 <= fit.high, fit.high >= 1e14
        if best == COUNTER and not given and needs_unit and not (runs_from_zero or reaches_1973):
            raise InputError(
                f"Column {name!r} holds numbers such as {self.example}, which could count seconds, days or a "
                "spreadsheet's days. Give --time-format seconds, days, spreadsheet, or a spelling such as %y%m%d."
            )
        if misfits:
            log.warning(
                "%s value(s) of %r, such as %s, count as missing times", f"{misfits:,}", name, describe(example)
            )
        return best
