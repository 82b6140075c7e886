"""Naming the columns of a text file that has no header, without taking one kind of table for another."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mfspark.data.arrays import is_number
from mfspark.io.columns import HEADERLESS

_MOST_COLUMNS = 4
_FEWEST_ROWS = 8
_SAMPLED_ROWS = 1_000_000
_EARLIEST_DATE = 19_000_101  # Dates as digits start here, and so do all counts since 1970 that anyone has.


def positions_of(named: Mapping[str, str], remembered: Sequence[str] = HEADERLESS) -> dict[str, int]:
    """The position of each role whose option names one, as column2 or by the name that the position has anyway."""
    found = {role: int(name[6:]) for role, name in named.items() if re.fullmatch(r"column\d+", name)}
    return found | {role: remembered.index(name) for role, name in named.items() if name in remembered}


def names_for(width: int, roles: Mapping[str, int]) -> list[str]:
    """The user, the item and the rating are called that, and the other columns column0, column1 and so on."""
    taken = {position: role for role, position in roles.items() if role in HEADERLESS}
    return [taken.get(position, f"column{position}") for position in range(width)]


def guessed_roles(rows: pa.Table, given: Mapping[str, int], could_be_matrix: bool) -> tuple[dict[str, int], str]:
    """The `given` roles, with the first three columns for the rest where that is safe; else also a reason why not."""
    rows, width = rows[:_SAMPLED_ROWS], rows.num_columns
    guessed = {role: n for n, role in enumerate(HEADERLESS[:width]) if role not in given and n not in given.values()}
    if not given and (shape := _other_shape(rows, could_be_matrix)):
        return {}, (
            f" It has no header and {shape}, so it could be a matrix or each user's list of items, as well as "
            "ratings. If it is ratings, give --user-col column0 --item-col column1; if not, write one pair a row."
        )
    hint = ""
    if "rating" in guessed and _are_times(rows.column(2)):
        hint = " It has no header, and column2 looks like times, for which there is --time-col column2."
    elif width > _MOST_COLUMNS:
        hint = " It has no header, and too many columns to assume that the third is the rating."
    return {role: n for role, n in guessed.items() if role != "rating" or not hint} | dict(given), hint


def _other_shape(rows: pa.Table, could_be_matrix: bool) -> str | None:
    """What speaks against one (user, item, rating) in each row."""
    if rows.num_columns > _MOST_COLUMNS:
        return f"{rows.num_columns} columns"
    if any(pa.types.is_floating(kind) for kind in rows.schema.types[:2]):
        return "fractions in its first columns"
    if rows.num_columns < 2 or not all(map(is_number, rows.schema.types)):
        return None
    users, *others = (np.abs(column.fill_null(0).to_numpy()) for column in rows.columns)
    distinct_users = len(np.unique(users))
    if could_be_matrix:
        distinct_pairs = len(rows.group_by(rows.column_names[:2]).aggregate([]))
        if distinct_pairs < len(rows) or distinct_users > 0.9 * len(rows):
            return "only numbers"
    if len(rows) < _FEWEST_ROWS or len(others) < 2:
        return None
    sizes = np.array([(np.median(column), column.max()) for column in others]) + 1
    by_user = distinct_users < len(rows) and (np.diff(users) >= 0).all()
    return "numbers of one size in its columns" if (sizes.max(0) <= 2 * sizes.min(0)).all() and not by_user else None


def _are_times(column: pa.ChunkedArray) -> bool:
    if is_number(column.type):
        return bool((pc.approximate_median(column).as_py() or 0) >= _EARLIEST_DATE)
    return bool(pa.types.is_timestamp(column.type))
