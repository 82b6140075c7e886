"""From a command line and a config file to one job's checked options."""

import argparse
import dataclasses
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, get_args

import mfspark
from mfspark.cli.catalog import JOBS, Job
from mfspark.errors import InputError
from mfspark.json_types import Json
from mfspark.options.base import flag_name, suggestion
from mfspark.options.files import FileFormat, Files

_COMPANIONS = {"input": "where", "history": "where", "model": "model_version", "output": "overwrite"}


@dataclass(frozen=True)
class Command:
    """A parsed command line. One that is wrong has a `fault`, and still knows where to report it."""

    name: str
    files: Files
    format: FileFormat = dataclasses.field(default_factory=FileFormat)
    keywords: Json = dataclasses.field(default_factory=dict)
    """The options that the user gave for the job's function."""
    master: str | None = None
    conf: dict[str, str] = dataclasses.field(default_factory=dict)
    fault: InputError | None = None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parse(arguments: Sequence[object]) -> Command:
    """The command for a job's name and options. --help and --version print, and exit."""
    name, *rest = [str(argument) for argument in arguments] or [""]
    if name in ("-h", "--help", "--version"):
        print(f"mfspark {mfspark.__version__}" if name == "--version" else _overview())
        raise SystemExit(0)
    try:
        if name not in JOBS:
            fault = f"There is no job {name!r}.{suggestion(name, JOBS)}" if name else "Name a job."
            raise InputError(f"{fault} The jobs are {', '.join(JOBS)}; see mfspark --help.")
        return _parse_job(name, JOBS[name], rest)
    except InputError as error:
        return Command(name, Files(report=_report_path(rest)), fault=error)


def _parse_job(name: str, job: Job, arguments: list[str]) -> Command:
    known = _fields(job)
    found, unknown = _parser(name, job).parse_known_args(arguments)
    for word in (word.partition("=")[0] for word in unknown):
        raise InputError(
            f"{name} has no option {word}.{suggestion(word, map(flag_name, known))} See mfspark {name} --help."
        )
    given = vars(found)
    saved = _config(given["config"]) if "config" in given else {}
    for key in (key for key in saved if key not in {*known, "master", "conf"} - {"config"}):
        raise InputError(f"{given['config']} has the unknown key {key!r}.{suggestion(key, known)} Remove or rename it.")
    conf = _spark_settings(saved.pop("conf", [])) | _spark_settings(given.pop("conf", []))
    given = saved | given
    if missing := [flag_name(option) for option in job.required.split() if option not in given]:
        raise InputError(f"{name} needs {' and '.join(missing)}. For example: mfspark {name} {job.example}")
    if "where" in given and not {"input", "history"} & set(given):
        raise InputError("--where filters --history, which is not given. Drop it, or name an audience with --users.")
    checked = job.options.pick(given)
    keywords = {field.name: getattr(checked, field.name) for field in checked.fields() if field.name in given}
    return Command(name, Files.pick(given), FileFormat.pick(given), keywords, given.get("master"), conf)


def _report_path(arguments: list[str]) -> str | None:
    """Where to report that a command line is wrong."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in "--report", "--config":
        parser.add_argument(name, nargs="?")
    found, saved = parser.parse_known_args(arguments)[0], None
    with suppress(InputError):
        saved = _config(found.config).get("report") if found.config else None
    return found.report or (saved if isinstance(saved, str) else None) or None


def _overview() -> str:
    jobs = "\n".join(f"  {name:<10} {job.summary}" for name, job in JOBS.items())
    usage = f"usage: mfspark JOB [options]\n\n{mfspark.__doc__}"
    return f"{usage}\n\njobs:\n{jobs}\n\nmfspark JOB --help lists a job's options."


def _parser(name: str, job: Job) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"mfspark {name}",
        usage=" ".join(
            [f"mfspark {name}", *(f"{flag_name(option)} PATH" for option in job.required.split()), "[options]"]
        ),
        description=f"{job.summary}.",
        epilog=f"example:\n  mfspark {name} {job.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for option, field in _fields(job).items():
        meaning, flag = field.metadata["meaning"].replace("%", "%%"), flag_name(option)
        choices = [
            word for kind in (field.type, *get_args(field.type)) for word in get_args(kind) if isinstance(word, str)
        ]
        if field.type is bool:
            parser.add_argument(flag, action="store_true", help=meaning)
        elif field.default is False:
            parser.add_argument(flag, nargs="?", const=True, metavar=field.metadata["metavar"], help=meaning)
        else:
            default = "" if field.default is None else f" (default: {field.default})"
            parser.add_argument(
                flag, metavar=field.metadata["metavar"] or "|".join(choices) or "X", help=meaning + default
            )
    parser.add_argument("--master", metavar="URL", help="Spark's master (default: local[*])")
    parser.add_argument("--conf", action="append", metavar="KEY=VALUE", help="a Spark setting; may be repeated")
    return parser


def _fields(job: Job) -> dict[str, dataclasses.Field[object]]:
    """A job's options, by name and in the order of its help."""
    paths = f"{job.required} {job.optional}".split()
    names = {*paths, *map(_COMPANIONS.get, paths), "report", "config", "quiet"}
    formats = FileFormat.fields() if "where" in names else []
    return {
        field.name: field
        for field in [*(f for f in Files.fields() if f.name in names), *job.options.fields(), *formats]
    }


def _config(path: str) -> Json:
    try:
        with open(path, "rb") as file:
            return {key.replace("-", "_"): value for key, value in tomllib.load(file).items()}
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read --config {path} ({error}). It must be a local TOML file.") from None


def _spark_settings(pairs: object) -> dict[str, str]:
    if not isinstance(pairs, list) or not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        raise InputError("--conf takes KEY=VALUE, as in spark.driver.memory=8g; in a config file, a list of those.")
    return dict(pair.split("=", 1) for pair in pairs)
