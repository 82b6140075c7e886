"""Each job: open its files, call the Python interface, write the result, return the report's fields."""

from collections.abc import Callable
from typing import Any

import mfspark
from mfspark.api.recommender import request
from mfspark.cli.files import Files
from mfspark.errors import InputError
from mfspark.evaluation.evaluate import evaluate
from mfspark.evaluation.split import split
from mfspark.io.locations import locate
from mfspark.io.models import is_mllib
from mfspark.options.recommendation import Convert, Recommend, Similar, Split
from mfspark.options.tables import Pairs, Spread
from mfspark.progress import log
from mfspark.serving.predict import predict
from mfspark.serving.recommend import recommend
from mfspark.serving.similar import similar

Fields = dict[str, Any]


def _fitting(function: str) -> Callable[[Files, Fields], Fields]:
    def handle(files: Files, settings: Fields) -> Fields:
        target = files.output()
        start = {"init": files.init()} if "init" in files.given else {}
        return files.save(
            getattr(mfspark, function)(files.input(function in ("fit_pca", "fit_svd")), **start, **settings), target
        )

    return handle


def _predict(files: Files, settings: Fields) -> Fields:
    target, model = files.output(), files.model("als").factorization
    files.write(
        target,
        {"": predict(model, files.input(passes_through=True), Pairs.pick(settings), Spread.pick(settings).exchange)},
    )
    return {"predictions": files.written(target).rows}


def _recommend(files: Files, settings: Fields) -> Fields:
    target, model = files.output(), files.model("als").factorization
    table, report = recommend(model, request(Recommend, settings, *map(files.optional, ("history", "users", "items"))))
    log.info(
        "Listed for %s users: %s", f"{report['users']:,}", ", ".join(f"{n:,} {s}" for s, n in report["sources"].items())
    )
    files.write(target, {"": table})
    return report


def _similar(files: Files, settings: Fields) -> Fields:
    target, model = files.output(), files.model("als").factorization
    table, report = similar(model, Similar.pick(settings), Spread.pick(settings))
    files.write(target, {"": table})
    return report


def _split(files: Files, settings: Fields) -> Fields:
    target, names = files.output(), ("train", "test")
    files.write(target, dict(zip(names, split(files.input(passes_through=True), Split.pick(settings)), strict=True)))
    counts = {name: files.written(target / name).rows for name in names}
    log.info("%s rows to train on, %s to test on", *(f"{count:,}" for count in counts.values()))
    return counts


def _evaluate(files: Files, settings: Fields) -> Fields:
    model = files.model("als").factorization
    report = evaluate(model, files.input(), request(Recommend, settings, files.optional("history")))
    rows = [f"{name:<10} {value:>9.4f} {report['baseline'][name]:>9.4f}" for name, value in report["metrics"].items()]
    log.info("\n".join([f"{'':<10} {'model':>9} {'baseline':>9}", *rows, f"{report['cold_rows']:,} cold row(s)"]))
    return report


def _retrain(files: Files, settings: Fields) -> Fields:
    return mfspark.retrain(
        files.input(settings.get("job", "als") != "als"), files.given["store"], init=files.init(), **settings
    )


def _versions(files: Files, settings: Fields) -> Fields:
    report = mfspark.versions(files.spark, files.given["store"], files.given.get("rollback", False))
    for entry in report["versions"]:
        quality = "{metric} {value:.4f}".format(**entry["quality"]) if "quality" in entry else ""
        run = f"run {entry['run_id']!r}" if entry["run_id"] else ""
        mark = "*" if entry["current"] else " "
        print(f"{mark} {entry['id']}  {entry['counts']['rows']:>12,} rows  {quality}  {run}".rstrip())
    return report


def _convert(files: Files, settings: Fields) -> Fields:
    target, form = files.output(), Convert.pick(settings).to
    loss = {name: value for name, value in settings.items() if name != "to"}
    if is_mllib(locate(files.spark, files.given["model"])):
        model = mfspark.from_mllib(files.spark, files.given["model"], **loss)
    elif loss:
        raise InputError(
            "--feedback, --reg, --alpha and --nonnegative describe an MLlib model, and this is not one. Drop them."
        )
    else:
        model = files.model("als")
    save = {"mllib": mfspark.save_mllib, "vectors": mfspark.save_vectors, "mfspark": type(model).save}[str(form)]
    save(model, target.uri, files.overwrite)
    log.info("Wrote %s", target)
    return dict(zip(("users", "items"), model.factorization.sizes, strict=True))


def _transform(files: Files, settings: Fields) -> Fields:
    target, model = files.output(), files.model("pca", "svd")
    table, report = model.transform_table(files.input(passes_through=True), settings)
    files.write(target, {"": table})
    return {**report, "transformed": files.written(target).rows}


def _gram(files: Files, settings: Fields) -> Fields:
    from mfspark.api.decomposition import gram_table

    target = files.output()
    table, report = gram_table(files.input(matrix=True), settings)
    files.write(target, {"": table})
    return report


def _report(files: Files, settings: Fields) -> Fields:
    from mfspark.lifecycle.page import check_page, write_page

    target, model = locate(files.spark, files.given["output"]), files.model()
    check_page(target, files.overwrite)
    history = mfspark.versions(files.spark, files.given["model"])["versions"] if model.version else []
    write_page(target, model, history, _evaluate(files, {}) if "input" in files.given else None)
    log.info("Wrote %s", target)
    return {"output": str(target)}


def _demo(files: Files, settings: Fields) -> Fields:
    from mfspark.cli.demo import demo

    return demo(files.spark, files.output() if "output" in files.given else None, files.overwrite)


HANDLERS: dict[str, Callable[[Files, Fields], Fields]] = {
    "als": _fitting("fit_als"),
    "predict": _predict,
    "recommend": _recommend,
    "similar": _similar,
    "split": _split,
    "evaluate": _evaluate,
    "tune": _fitting("tune"),
    "retrain": _retrain,
    "versions": _versions,
    "convert": _convert,
    "pca": _fitting("fit_pca"),
    "svd": _fitting("fit_svd"),
    "transform": _transform,
    "gram": _gram,
    "report": _report,
    "demo": _demo,
}
