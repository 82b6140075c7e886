"""Options that name a job's files, and say how to read them."""

from typing import Literal

from mfspark.options.base import Name, Options, option

_TABLE = "Parquet, ORC, JSON lines, delimited text, or table:NAME"


def _parse_encoding(given: object) -> object:
    try:
        "".encode(str(given))
    except LookupError:
        raise ValueError("an encoding such as utf-8, utf-16, latin-1 or cp1252") from None
    return given


class FileFormat(Options):
    """How files are read."""

    format: Literal["parquet", "csv", "json", "orc"] | None = option(None, "the inputs' format; by their endings")
    sep: Name | None = option(None, "the separator of text files, where it can't be told", "SEP")
    header: Literal["auto", "yes", "no"] = option("auto", "whether text files have a header")
    quote: Literal["auto", "yes", "no"] = option("auto", "whether quotes enclose cells of text")
    encoding: str = option("utf-8", "the encoding of text files, such as latin-1 or utf-16", "NAME", _parse_encoding)


class Files(Options):
    """Every option that names a file or goes with one. `cli/catalog.py` says which of them each job takes."""

    input: Name | None = option(None, _TABLE, "PATH")
    history: Name | None = option(None, f"what users have seen: {_TABLE}", "PATH")
    where: Name | None = option(
        None, "keep the rows of --input, or else of --history, that match this condition", "SQL"
    )
    users: Name | None = option(None, "a table of the users to serve; everyone by default", "PATH")
    items: Name | None = option(None, "a table of the items that may be listed; all by default", "PATH")
    model: Name | None = option(None, "a model folder, or a store", "PATH")
    model_version: Name | None = option(None, "a store's version; the current one by default", "ID")
    against: Name | None = option(None, "a second model, to compare with on the same users and rows", "MODEL")
    init: Name | None = option(None, "a model to start from, ours or MLlib's", "MODEL")
    store: Name | None = option(None, "the folder of versions", "PATH")
    output: Name | None = option(None, "where to write", "PATH")
    overwrite: bool = option(False, "replace an old output of mfspark")
    report: Name | None = option(None, "write the run's report here, as JSON", "FILE")
    config: Name | None = option(None, "a TOML file of options; the command line wins", "FILE")
    quiet: bool = option(False, "print errors only")
