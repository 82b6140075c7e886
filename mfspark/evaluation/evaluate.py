"""The `evaluate` job: a model's errors and ranking quality on a test table, beside baselines."""

from mfspark.als.factorization import Factorization
from mfspark.blocks.surveys import resolve_reader
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.evaluation.list_quality import list_quality
from mfspark.evaluation.rating_errors import rating_errors
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.options.tables import Reading
from mfspark.serving.blocks import ListRequest
from mfspark.serving.matching import reader_for

_BY_METRIC = ("metrics", "baseline", "against", "difference")


def evaluate(
    engine: Engine, model: Factorization, test: Table, request: ListRequest, against: Factorization | None = None
) -> Json:
    """The report: `metrics` and `baseline`, with the counts behind them, and the `difference` from another model."""
    models, reader = [model, *filter(None, [against])], reader_for(model, test, request.options.only(Reading))
    by_errors = not any(one.metadata.objective.loss.covers_absent_pairs for one in models)
    ranked = request.history is not None or request.options.include_seen
    if not by_errors and not ranked:
        raise InputError("This model is judged by its lists: give --history, the training table, or --include-seen.")
    if not ranked and not reader.has_values:
        raise InputError("The test table has no rating column to compare with. Name it with --rating-col.")
    reader = resolve_reader(engine, test, reader)
    report = list_quality(engine, models, test, reader, request) if ranked else {}
    if by_errors and reader.has_values:
        errors = rating_errors(engine, models, test, reader, request.options.exchange)
        report |= errors | {name: errors[name] | report.get(name, {}) for name in _BY_METRIC if name in errors}
    return report
