"""From a command line and a config file to one job's checked options."""

import argparse
import dataclasses
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import mfspark
from mfspark.cli.catalog import JOBS, Job
from mfspark.errors import InputError
from mfspark.options.base import Options, flag_name, suggestion, switch
from mfspark.options.jobs import Run
from mfspark.options.stores import FIT_OPTIONS, Retrain


@dataclass(frozen=True)
class Command:
    job: str
    given: dict[str, Any]
    """Only what the user set."""
    master: str | None
    conf: dict[str, str]

    @property
    def groups(self) -> tuple[type[Options], ...]:
        """The classes of the settings, which for `retrain` depend on --job."""
        return (
            (Retrain, *FIT_OPTIONS[Retrain.pick(self.given).job]) if self.job == "retrain" else JOBS[self.job].settings
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {name: self.given[name] for group in self.groups for name in group.names() if name in self.given}

    def check(self) -> None:
        job = JOBS[self.job]
        if missing := [flag_name(name) for name in job.required if name not in self.given]:
            raise InputError(f"{self.job} needs {' and '.join(missing)}. For example: mfspark {self.job} {job.example}")
        groups: tuple[type[Options], ...] = (*job.files, *self.groups, Run)
        if stray := sorted(set(self.given) - {name for group in groups for name in group.names()}):
            raise InputError(f"{flag_name(stray[0])} doesn't apply to this kind of model. Drop it, or change --job.")
        for group in groups:
            group.pick(self.given)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parse(arguments: Sequence[Any]) -> Command:
    """Prints and exits for --help and --version."""
    name, *rest = [str(argument) for argument in arguments] or [""]
    if name in ("-h", "--help", "--version"):
        print(f"mfspark {mfspark.__version__}" if name == "--version" else overview())
        raise SystemExit(0)
    if name not in JOBS:
        fault = f"There is no job {name!r}.{suggestion(name, JOBS)}" if name else "Name a job."
        raise InputError(f"{fault} The jobs are {', '.join(JOBS)}; see mfspark --help.")
    found, unknown = parser_for(name).parse_known_args(rest)
    known = _fields(JOBS[name])
    if unknown:
        word = unknown[0].partition("=")[0]
        raise InputError(
            f"{name} has no option {word}.{suggestion(word, map(flag_name, known))} See mfspark {name} --help."
        )
    given = vars(found)
    saved = _config(given["config"]) if "config" in given else {}
    for key in saved:
        if key not in {*known, "master", "conf"} - {"config"}:
            raise InputError(
                f"{given['config']} has the unknown key {key!r}.{suggestion(key, known)} Remove or rename it."
            )
    conf = _settings(saved.pop("conf", [])) | _settings(given.pop("conf", []))
    given = saved | given
    return Command(name, given, given.pop("master", None), conf)


def report_path(arguments: Sequence[Any]) -> str | None:
    """Where to report, also for a command line that can't be parsed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in "--report", "--config":
        parser.add_argument(name, nargs="?")
    found, saved = parser.parse_known_args([str(argument) for argument in arguments])[0], None
    with suppress(InputError):
        saved = _config(found.config).get("report") if found.config else None
    return found.report or (saved if isinstance(saved, str) else None)


def overview() -> str:
    jobs = "\n".join(f"  {name:<10} {job.summary}" for name, job in JOBS.items())
    parts = (
        "usage: mfspark JOB [options]",
        mfspark.__doc__,
        f"jobs:\n{jobs}",
        "mfspark JOB --help lists a job's options.",
    )
    return "\n\n".join(map(str, parts))


def parser_for(name: str) -> argparse.ArgumentParser:
    job = JOBS[name]
    parser = _Parser(
        prog=f"mfspark {name}",
        usage=" ".join([f"mfspark {name}", *(f"{flag_name(option)} PATH" for option in job.required), "[options]"]),
        description=f"{job.summary}.",
        epilog=f"example:\n  mfspark {name} {job.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for option, field in _fields(job).items():
        meaning, flag = field.metadata["meaning"].replace("%", "%%"), flag_name(option)
        if field.metadata["parse"] is switch:
            parser.add_argument(flag, action="store_true", help=meaning)
        elif option == "rollback":
            parser.add_argument(flag, nargs="?", const=True, metavar="ID", help=meaning)
        else:
            default = "" if field.default is None else f" (default: {field.default})"
            parser.add_argument(flag, metavar=field.metadata["metavar"], help=meaning + default)
    parser.add_argument("--master", metavar="URL", help="Spark's master (default: local[*])")
    parser.add_argument("--conf", action="append", metavar="KEY=VALUE", help="a Spark setting; may be repeated")
    return parser


def _fields(job: Job) -> dict[str, dataclasses.Field[Any]]:
    fields: dict[str, dataclasses.Field[Any]] = {}
    for group in (*job.files, *job.settings, Run):
        fields |= {field.name: field for field in dataclasses.fields(group) if field.name not in fields}
    return fields


def _config(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return {key.replace("-", "_"): value for key, value in tomllib.load(file).items()}
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read --config {path} ({error}). It must be a local TOML file.") from None


def _settings(pairs: Any) -> dict[str, str]:
    if not isinstance(pairs, list) or not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        raise InputError("--conf takes KEY=VALUE, as in spark.driver.memory=8g; in a config file, a list of those.")
    return dict(pair.split("=", 1) for pair in pairs)
