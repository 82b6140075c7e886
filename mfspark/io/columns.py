"""Finding a table's columns by the names that people give them."""

import re
from collections.abc import Collection

from mfspark.errors import InputError
from mfspark.io.table import Table
from mfspark.options.base import suggestion

_USUAL = {
    "user": r"(user|customer|visitor|member|reviewer|household|client)(id)?|uid",
    "item": r"(item|movie|film|product|artist|book|song|track|article|joke|video|game)(id)?|iid|sku|asin|stockcode",
    "rating": r"ratings?|stars|score",
    "id": r"id",
    "time": r".*(time|timestamp|date|epoch)|ts|(created|updated|rated)at",
}
PANDAS_INDEX = "__index_level_0__"
POSITION = "__mfspark_position"
"""A column that we add, with each row's position in the input's files."""
HEADERLESS = ("user", "item", "rating")
"""The names of a headerless file's columns with these roles. All its columns also answer to column0, column1, …"""


def is_usual(name: str, role: str) -> bool:
    """Whether a column has one of the usual names for a role."""
    return re.fullmatch(_USUAL[role], _plain(name)) is not None


def is_row_index(name: str) -> bool:
    """Whether this is one of the names under which pandas saves a row index."""
    return re.fullmatch(r"__index_level_\d+__|Unnamed: 0", name) is not None


def is_among(name: str, names: Collection[str]) -> bool:
    """Whether one of the names is this one, whatever its letter case, spaces, _ and -."""
    return name in names or _plain(name) in map(_plain, names)


def could_be_id(name: str) -> bool:
    """Whether a column's name says that it holds ids, as customer_id, orderID and sku do."""
    suffixed = re.search(r"(?i:[\s_.-]id)$|[a-z](Id|ID)$|^index$", name) is not None
    return suffixed or any(is_usual(name, role) for role in ("user", "item", "id"))


def find(table: Table, role: str, given: str | None = None, trained: str | None = None) -> str | None:
    """The column for a role: the one `given`, else the one that a model was `trained` with, else a usual name."""
    if table.headerless and role in table.names:  # The options have decided which column has this name.
        return role
    if given:
        return named(table, given, f"--{role}-col")
    found = _spelled_like(table, trained or role) or [name for name in table.names if is_usual(name, role)]
    if len(found) > 1:
        raise InputError(f"Several columns could be the {role}. Choose with --{role}-col from: {listing(table)}.")
    return found[0] if found else None


def require(table: Table, role: str, given: str | None = None, trained: str | None = None) -> str:
    """The column that `find` finds, or an error that lists the table's columns."""
    found = find(table, role, given, trained)
    if found is None:
        hint = headerless_hint(table) or (" If that is the first row of data, give --header no." if table.text else "")
        raise InputError(f"No column looks like the {role}. Name it with --{role}-col from: {listing(table)}.{hint}")
    return found


def named(table: Table, name: str, option: str) -> str:
    """The column that an option names, in any spelling or by its position in a headerless file."""
    found = _spelled_like(table, name)
    if not found and table.headerless:
        found = [other for n, other in enumerate(table.names) if name in (f"column{n}", *HEADERLESS[n : n + 1])]
    if len(found) != 1:
        fault = "several columns" if found else "no column"
        hint = suggestion(name, table.names)
        raise InputError(f"The input has {fault} {name!r} for {option}.{hint} Its columns are: {listing(table)}.")
    return found[0]


def listing(table: Table) -> str:
    """A table's columns for a message."""
    names = [name for name in table.names if name != POSITION]
    return ", ".join(names[:40]) + (", …" if len(names) > 40 else "")


def headerless_hint(table: Table) -> str:
    """Why a headerless file's first columns were not given their usual roles, as a sentence to end a message."""
    return table.text.hint if table.text else ""


def _spelled_like(table: Table, name: str) -> list[str]:
    exact = [name for _ in table.schema.get_all_field_indices(name)]
    return exact or [other for other in table.names if _plain(other) == _plain(name)]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
