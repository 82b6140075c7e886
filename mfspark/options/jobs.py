"""Options that name a job's files."""

from dataclasses import dataclass

from mfspark.options.base import Options, one_of, option, switch, text

TABLE = "Parquet, ORC, JSON lines, delimited text, or table:NAME"


def _encoding(given: object) -> str:
    try:
        "".encode(str(given))
    except LookupError:
        raise ValueError("an encoding such as utf-8, utf-16, latin-1 or cp1252") from None
    return str(given)


@dataclass(frozen=True)
class Text(Options):
    """How files are read."""

    format: str | None = option(
        None, one_of("parquet", "csv", "json", "orc"), "of the inputs; by their endings", "parquet|csv|json|orc"
    )
    sep: str | None = option(None, text, "the separator of text files, where it can't be told", "SEP")
    header: str = option("auto", one_of("auto", "yes", "no"), "whether text files have a header", "auto|yes|no")
    quote: str = option("auto", one_of("auto", "yes", "no"), "whether quotes enclose cells of text", "auto|yes|no")
    encoding: str = option("utf-8", _encoding, "the encoding of text files, such as latin-1 or utf-16", "NAME")


@dataclass(frozen=True)
class Input(Options):
    input: str | None = option(None, text, TABLE, "PATH")
    where: str | None = option(None, text, "keep the input rows that match this SQL condition", "SQL")


@dataclass(frozen=True)
class Output(Options):
    output: str | None = option(None, text, "where to write", "PATH")
    overwrite: bool = option(False, switch, "replace an earlier output of mfspark")


@dataclass(frozen=True)
class Model(Options):
    model: str | None = option(None, text, "a model folder, or a store", "PATH")
    model_version: str | None = option(None, text, "a store's version; the current one by default", "ID")


@dataclass(frozen=True)
class Init(Options):
    init: str | None = option(None, text, "a model to start from, ours or MLlib's", "MODEL")


@dataclass(frozen=True)
class History(Options):
    history: str | None = option(None, text, f"what users have seen: {TABLE}", "PATH")
    where: str | None = option(None, text, "keep the history rows that match this SQL condition", "SQL")


@dataclass(frozen=True)
class Audience(Options):
    users: str | None = option(None, text, "a table of the users to serve; everyone by default", "PATH")
    items: str | None = option(None, text, "a table of the items that may be listed; all by default", "PATH")


@dataclass(frozen=True)
class Store(Options):
    store: str | None = option(None, text, "the folder of versions", "PATH")


@dataclass(frozen=True)
class Rollback(Options):
    rollback: str | bool | None = option(
        None,
        lambda given: given if isinstance(given, bool) else text(given),
        "make this version current; the one before by default",
        "[ID]",
    )


@dataclass(frozen=True)
class Run(Options):
    report: str | None = option(None, text, "write the run's report here, as JSON", "FILE")
    config: str | None = option(None, text, "a TOML file of options; the command line wins", "FILE")
    quiet: bool = option(False, switch, "print errors only")
