"""Carrying a command out: open its model, call the public function, and save what that returns."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pyspark.sql import SparkSession

import mfspark
from mfspark.api.recommender import Recommender
from mfspark.api.tables import Source
from mfspark.api.vectors import left_out
from mfspark.cli.catalog import JOBS
from mfspark.cli.parsing import Command
from mfspark.errors import InputError
from mfspark.io.sources import input_places
from mfspark.json_types import Json
from mfspark.progress import log
from mfspark.storage.locations import Location
from mfspark.storage.locations.hadoop import CATALOG, locate
from mfspark.storage.models import is_mllib
from mfspark.storage.outputs import check_output

if TYPE_CHECKING:
    from mfspark.api.decomposition import Decomposition


def execute(spark: SparkSession, command: Command) -> Json:
    """Run a command, and return its report's fields."""
    return _SPECIAL.get(command.name, _call)(spark, command)


def _call(spark: SparkSession, command: Command) -> Json:
    files, function, keywords = command.files, JOBS[command.name].function, command.keywords | _tables(spark, command)
    target, model = (
        _output(spark, command) if files.output else None,
        _model(spark, command, function) if files.model else None,
    )
    keywords |= {"store": files.store} if files.store else {}
    keywords |= {"init": _start(spark, command, files.init)} if files.init else {}
    keywords |= {"against": _start(spark, command, files.against)} if files.against else {}
    result = (
        getattr(model or mfspark, function)(keywords.pop("input"), **keywords)
        if files.input
        else getattr(model, function)(**keywords)
    )
    version = {"model_version": model.version} if model and model.version else {}
    if target is None:
        return dict(result) | version
    result = result[0] if isinstance(result, tuple) else result  # Both halves of a split are one result.
    result.save(target.uri, files.overwrite)
    log.info("Wrote %s", target)
    return dict(result.report) | version | {"output": str(target)}


def _tables(spark: SparkSession, command: Command) -> dict[str, Source]:
    files, filtered = vars(command.files), "input" if command.files.input else "history"
    names = [name for name in ("input", "history", "users", "items") if files[name]]
    return {
        name: Source(spark, files[name], command.format, files["where"] if name == filtered else None) for name in names
    }


def _output(spark: SparkSession, command: Command) -> Location:
    """The output, which is checked now so that no work is done for one that will be refused."""
    files, target = vars(command.files), locate(spark, str(command.files.output))
    sources = filter(None, map(files.get, ("input", "history", "users", "items", "model", "init", "config")))
    inputs = [place for source in sources if not source.startswith(CATALOG) for place in input_places(spark, source)]
    check_output(target, command.files.overwrite, inputs)
    return target


def _model(spark: SparkSession, command: Command, method: str) -> "Recommender | Decomposition":
    """The --model, which must have this method."""
    model = mfspark.load(spark, str(command.files.model), command.files.model_version)
    if not hasattr(model, method):
        wanted = "PCA or SVD" if model.kind == "als" else "ALS"
        raise InputError(
            f"{command.files.model} is a {model.kind.upper()} model, and this job needs {wanted}. Check --model."
        )
    return model


def _start(spark: SparkSession, command: Command, path: str) -> "Recommender | Decomposition":
    if not is_mllib(locate(spark, path)):
        return mfspark.load(spark, path)
    given = command.keywords  # MLlib doesn't save which feedback it was fitted to.
    implicit = given.get("feedback") == "implicit" or "event_col" in given
    return mfspark.from_mllib(
        spark,
        path,
        feedback="implicit" if implicit else "explicit",
        nonnegative="nonnegative" in given and given["nonnegative"],
    )


def _evaluate(spark: SparkSession, command: Command) -> Json:
    report = _call(spark, command)
    columns = {"model": report["metrics"], "baseline": report["baseline"]}
    columns |= {"against": report["against"]} if "against" in report else {}
    lines = [" " * 10 + "".join(f" {heading:>9}" for heading in columns)]
    for name in report["metrics"]:
        lines.append(f"{name:<10}" + "".join(f" {column[name]:>9.4f}" for column in columns.values()))
        if (difference := report.get("difference", {}).get(name)) and difference["low"] is not None:
            lines[-1] += "  {value:+.4f} (95%: {low:+.4f} to {high:+.4f})".format(**difference)
    if "baselines" in report:
        each = ", ".join(f"{name} {metrics['ndcg']:.4f}" for name, metrics in report["baselines"].items())
        lines.append(f"The baseline's lists are the strongest by NDCG of: {each}")
    log.info("\n".join([*lines, f"{report['cold_rows']:,} cold row(s)"]))
    return report


def _versions(spark: SparkSession, command: Command) -> Json:
    report = mfspark.versions(spark, str(command.files.store), **command.keywords)
    for entry in report["versions"]:
        quality = "{metric} {value:.4f}".format(**entry["quality"]) if "quality" in entry else ""
        run, mark = f"run {entry['run_id']!r}" if entry["run_id"] else "", "*" if entry["current"] else " "
        print(f"{mark} {entry['id']}  {entry['counts']['rows']:>12,} rows  {quality}  {run}".rstrip())
    return report


def _convert(spark: SparkSession, command: Command) -> Json:
    loss, path, target = dict(command.keywords), str(command.files.model), _output(spark, command)
    form, from_mllib = loss.pop("to", None), is_mllib(locate(spark, path))
    if form is None:
        raise InputError("Say which form to write: --to mllib, --to mfspark or --to vectors.")
    if loss and not from_mllib:
        raise InputError(
            "--feedback, --reg, --alpha and --nonnegative describe an MLlib model, and this is not one. Drop them."
        )
    model = mfspark.from_mllib(spark, path, **loss) if from_mllib else _model(spark, command, "recommend")
    assert isinstance(model, Recommender)
    {"mllib": mfspark.save_mllib, "vectors": mfspark.save_vectors, "mfspark": Recommender.save}[form](
        model, target.uri, command.files.overwrite
    )
    log.info("Wrote %s", target)
    users, items = model.factorization.metadata.sizes
    return {
        "users": users,
        "items": items,
        "left_out": [] if form == "mfspark" else left_out(model),
        "output": str(target),
    } | ({"model_version": model.version} if model.version else {})


def _report(spark: SparkSession, command: Command) -> Json:
    from mfspark.lifecycle.page import check_page, write_page  # Matplotlib is slow to import.

    files, tables = command.files, _tables(spark, command)
    target, model = locate(spark, str(files.output)), _model(spark, command, "evaluate" if files.input else "save")
    check_page(target, files.overwrite)
    history = mfspark.versions(spark, str(files.model))["versions"] if model.version else []
    evaluation = (
        model.evaluate(tables["input"], tables.get("history"))
        if files.input and isinstance(model, Recommender)
        else None
    )
    write_page(target, model, history, evaluation)
    log.info("Wrote %s", target)
    return {"output": str(target)} | ({"model_version": model.version} if model.version else {})


def _demo(spark: SparkSession, command: Command) -> Json:
    from mfspark.cli.demo import demo

    target = _output(spark, command) if command.files.output else None
    return demo(spark, target, command.files.overwrite) | ({"output": str(target)} if target else {})


_SPECIAL: dict[str, Callable[[SparkSession, Command], Json]] = {
    "evaluate": _evaluate,
    "versions": _versions,
    "convert": _convert,
    "report": _report,
    "demo": _demo,
}
