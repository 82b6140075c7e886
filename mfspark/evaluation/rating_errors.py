"""How far predicted ratings are from a test table's."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from mfspark.als.factorization import Factorization
from mfspark.blocks.summary import row_counts
from mfspark.data.ids import keys_of
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.evaluation.sums import COUNT, UserSums, mean_of
from mfspark.io.ratings import RatingsReader
from mfspark.io.table import Table
from mfspark.json_types import Json
from mfspark.options.als import PredictJob
from mfspark.options.tables import ExchangeKind
from mfspark.serving.predict import Predictions, with_predictions

_MEASURES = {"rmse": mean_of("squared", 0.5), "mae": mean_of("absolute")}
_SCORES = pa.schema({"__metrics": pa.float64(), "__baseline": pa.float64(), "__cold": pa.bool_()})


def rating_errors(
    engine: Engine, models: list[Factorization], test: Table, reader: RatingsReader, exchange: ExchangeKind
) -> Json:
    """RMSE and MAE over all rows, cold ones too. With no biases, the baseline is the prediction for an unknown pair."""
    model, contenders = models[0], ["metrics", "baseline", "against"][: len(models) + 1]
    flat = None if model.metadata.objective.loss.has_biases else float(np.dot(*model.metadata.typical))

    def pick(batch: Predictions) -> list[np.ndarray]:
        return [batch.predicted, batch.from_biases if flat is None else np.full(len(batch.cold), flat), batch.cold]

    def measure(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[UserSums, Counter[str], int]]:
        for batch in batches:
            rows, sums = reader.read(batch), UserSums()
            usable, keys = batch.filter(rows.usable), keys_of(rows.users)
            sums.add(COUNT, keys)
            for name in contenders:
                miss = np.abs(usable.column(f"__{name}").to_numpy() - rows.values)
                sums.add((name, "squared"), keys, miss**2)
                sums.add((name, "absolute"), keys, miss)
            yield sums, rows.dropped, usable.column("__cold").true_count

    options = PredictJob(user_col=reader.user, item_col=reader.item, exchange=exchange)
    scored = with_predictions(engine, model, test.select(reader.columns), options, _SCORES, pick)
    for other in models[1:]:
        added = pa.schema({"__against": pa.float64()})
        scored = with_predictions(engine, other, scored, options, added, lambda batch: [batch.predicted])
    parts = engine.scan(scored, scored.names).map(measure).collect_all()
    sums, dropped = sum((part[0] for part in parts), UserSums()), sum((part[1] for part in parts), Counter[str]())
    if not (totals := sums.totals()).get(COUNT):
        raise InputError("The test table has no usable rows. Check its columns and --where.")
    report: Json = {name: {metric: of(totals, name) for metric, of in _MEASURES.items()} for name in contenders}
    if models[1:]:
        report["difference"] = {metric: sums.difference(of, "metrics", "against") for metric, of in _MEASURES.items()}
    return report | {"rows": row_counts(int(totals[COUNT]), dropped), "cold_rows": sum(part[2] for part in parts)}
