"""Opening and writing the files that a job's options name."""

from typing import Any

from pyspark.sql import SparkSession

from mfspark.api.loading import load
from mfspark.api.mllib import from_mllib
from mfspark.api.model import Model
from mfspark.api.recommender import Recommender
from mfspark.blocks.results import write_table
from mfspark.errors import InputError
from mfspark.io.locations import Location, locate
from mfspark.io.models import is_mllib
from mfspark.io.outputs import check_output, replacing
from mfspark.io.sources import CATALOG, filtered, input_places, open_table
from mfspark.io.table import Table
from mfspark.options.jobs import Text
from mfspark.progress import log

_TABLES = ("input", "history", "users", "items")


class Files:
    def __init__(self, spark: SparkSession, given: dict[str, Any]) -> None:
        self.spark, self.given, self.overwrite = spark, given, given.get("overwrite", False)
        self.report: dict[str, Any] = {}
        self._id_columns = [given[name] for name in ("user_col", "item_col", "id_col") if name in given]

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

    def input(self) -> Table:
        return filtered(self._open("input"), self.given.get("where"))

    def optional(self, name: str) -> Table | None:
        if "where" in self.given and not {"input", "history"} & set(self.given):
            raise InputError(
                "--where filters --history, which is not given. Drop it, or name an audience with --users."
            )
        if name not in self.given:
            return None
        main = name == "history" and "input" not in self.given
        return filtered(self._open(name), self.given.get("where") if main else None)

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
            self._id_columns += [model.factorization.column_name(role) for role in (0, 1)]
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

    def _open(self, name: str) -> Table:
        return open_table(
            self.spark, self.given[name], Text.pick(self.given), self._id_columns, name in ("users", "items")
        )
