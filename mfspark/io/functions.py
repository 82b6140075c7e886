"""Running a function of Arrow batches as a column of a DataFrame, whose other columns never leave the JVM."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, functions

from mfspark.io import schemas

Compute = Callable[[pa.RecordBatch], list[pa.Array]]
"""From a batch to new columns of the same length."""


def arrow_column(inputs: Sequence[Column], given: pa.Schema, compute: Compute, added: pa.Schema, step: int) -> Column:
    """A struct of the `added` fields, computed from the `inputs`, which are `given`, at most `step` rows at a time."""
    fields = [pa.field(f"c{n}", kind) for n, kind in enumerate(added.types)]

    def run(batches: Iterator[Any]) -> Iterator[pa.Array]:
        for columns in batches:
            arrays = columns if isinstance(columns, tuple) else [columns]
            batch = pa.record_batch(list(map(schemas.conformed, arrays, given.types)), given.names)
            for start in range(0, len(batch), step):
                yield pa.StructArray.from_arrays(compute(batch.slice(start, step)), fields=fields)

    result = schemas.to_spark(pa.schema(fields))
    if arrow_udf := getattr(functions, "arrow_udf", None):
        run.__annotations__ = {"batches": Iterator[tuple[pa.Array, ...]], "return": Iterator[pa.Array]}
        return arrow_udf(run, result).asNondeterministic()(*inputs)
    return _through_pandas(run, inputs, given, result)


def _through_pandas(
    run: Callable[[Iterator[Any]], Iterator[pa.Array]], inputs: Sequence[Column], given: pa.Schema, result: Any
) -> Column:
    """Spark before 4.1 offers only pandas, which would round long integers and shift times to the session's zone."""
    import pandas as pd

    def intact(column: Column, kind: pa.DataType) -> Column:
        if pa.types.is_timestamp(kind) and kind.tz:
            column = functions.unix_micros(column)
        return column.cast("string") if _travels_as_text(kind) else column

    def restored(values: Any, kind: pa.DataType) -> pa.Array:
        if isinstance(values, pd.DataFrame):
            return pa.StructArray.from_arrays([restored(values[f.name], f.type) for f in kind], fields=list(kind))
        if _travels_as_text(kind) and values.dtype == object:
            return pa.array(values, pa.string()).cast(pa.int64()).cast(kind)
        return pa.array(values, kind, from_pandas=True)

    def convert(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        columns = (batch if isinstance(batch, tuple) else [batch] for batch in batches)
        for computed in run(tuple(map(restored, batch, given.types)) for batch in columns):
            yield pa.RecordBatch.from_struct_array(computed).to_pandas()

    udf = functions.pandas_udf(convert, result)  # type: ignore[call-overload]
    return udf.asNondeterministic()(*map(intact, inputs, given.types))


def _travels_as_text(kind: pa.DataType) -> bool:
    return bool(kind == pa.int64() or (pa.types.is_timestamp(kind) and kind.tz))
