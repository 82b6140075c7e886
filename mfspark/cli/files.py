"""Opening and writing the files that a job's options name."""

from dataclasses import asdict, replace
from typing import Any

from pyspark.sql import SparkSession

from mfspark.api.loading import load
from mfspark.api.mllib import from_mllib
from mfspark.api.model import Model
from mfspark.api.recommender import Recommender
from mfspark.blocks.results import write_table
from mfspark.errors import InputError
from mfspark.io.locations import CATALOG, Location, locate
from mfspark.io.models import is_mllib
from mfspark.io.outputs import check_output, replacing
from mfspark.io.sources import input_places, open_table
from mfspark.io.table import Table
from mfspark.io.text_tables import Usage
from mfspark.options.jobs import Text
from mfspark.progress import log

_TABLES = ("input", "history", "users", "items")


class Files:
    def __init__(self, spark: SparkSession, given: dict[str, Any]) -> None:
        self.spark, self.given, self.overwrite = spark, given, given.get("overwrite", False)
        self.report: dict[str, Any] = {}
        self._usage = Usage(_roles(given), time_format=given.get("time_format"))

    def output(self) -> Location:
        """Checked now, so that no work is done for an output that will be refused."""
        target = locate(self.spark, self.given["output"])
        sources = [self.given[name] for name in (*_TABLES, "model", "init", "config") if name in self.given]
        places = [
            place for source in sources if not source.startswith(CATALOG) for place in input_places(self.spark, source)
        ]
        check_output(target, self.overwrite, places)
        self.report["output"] = str(target)
        return target

    def input(self, matrix: bool = False, passes_through: bool = False) -> Table:
        """The --input of a job that may read it as a `matrix`, or whose output has all its columns."""
        usage = self._usage
        if matrix and not {"user", "item", "rating", "event"} & set(usage.named):
            usage = replace(usage, layout="matrix" if {"columns", "exclude"} & set(self.given) else "either")
        usage = replace(usage, needed=(usage.needed or ()) if passes_through else None)
        return open_table(self.spark, self.given["input"], Text.pick(self.given), usage, self.given.get("where"))

    def optional(self, name: str) -> Table | None:
        if "where" in self.given and not {"input", "history"} & set(self.given):
            raise InputError(
                "--where filters --history, which is not given. Drop it, or name an audience with --users."
            )
        if name not in self.given:
            return None
        where = self.given.get("where") if name == "history" and "input" not in self.given else None
        usage = self._usage if name == "history" else replace(self._usage, layout="list")
        return open_table(self.spark, self.given[name], Text.pick(self.given), usage, where)

    def model(self, *kinds: str) -> Any:
        model = load(self.spark, self.given["model"], self.given.get("model_version"))
        if kinds and model.kind not in kinds:
            wanted = " or ".join(kinds).upper()
            raise InputError(
                f"{self.given['model']} is a {model.kind.upper()} model, and this job needs {wanted}. Check --model."
            )
        if model.version:
            self.report["model_version"] = model.version
        if isinstance(model, Recommender):
            plain = model.factorization
            self._usage = replace(self._usage, trained=_roles(asdict(plain.reading)), header=plain.header)
        else:
            layout = vars(model)["layout"]
            self._usage = replace(self._usage, trained=_roles(layout.get("reading", {})), header=layout.get("header"))
            self._usage = replace(
                self._usage, needed=layout.get("columns"), layout="ratings" if "reading" in layout else "matrix"
            )
        return model

    def init(self) -> Recommender | None:
        if "init" not in self.given:
            return None
        if is_mllib(locate(self.spark, self.given["init"])):  # MLlib doesn't save which feedback it was fitted to.
            implicit = self.given.get("feedback") == "implicit" or "event_col" in self.given
            feedback, nonnegative = "implicit" if implicit else "explicit", self.given.get("nonnegative")
            return from_mllib(self.spark, self.given["init"], feedback=feedback, nonnegative=nonnegative)
        model = load(self.spark, self.given["init"])
        if not isinstance(model, Recommender):
            raise InputError(f"--init needs an ALS model, and {self.given['init']} is {model.kind.upper()}.")
        return model

    def save(self, model: Model, target: Location) -> dict[str, Any]:
        model.save(target.uri, self.overwrite)
        log.info("Wrote %s", target)
        return model.report

    def write(self, target: Location, tables: dict[str, Table]) -> None:
        """By subfolder; the name "" is the output itself."""
        with replacing(target, self.overwrite) as staging:
            for name, table in tables.items():
                write_table(table, staging / name if name else staging)
        log.info("Wrote %s", target)

    def written(self, place: Location) -> Table:
        return open_table(self.spark, place.uri, Text())


def _roles(options: dict[str, Any]) -> dict[str, str]:
    """The columns that the options name, by role."""
    roles = "user", "item", "rating", "event", "time", "id"
    return {role: options[f"{role}_col"] for role in roles if options.get(f"{role}_col")}
