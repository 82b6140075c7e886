"""The gram job against NumPy."""

import numpy as np
import pandas as pd
import pytest

import mfspark
from mfspark import InputError
from support import best, dense, events, matrix_table, read, write


def oracle(vectors, measure):
    if measure == "covariance":
        return np.cov(vectors)
    if measure == "correlation":
        vectors = vectors - vectors.mean(1, keepdims=True)
    if measure != "dot":
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    return vectors @ vectors.T


@pytest.mark.parametrize("measure", ["dot", "cosine", "covariance", "correlation"])
@pytest.mark.parametrize("of", ["columns", "rows"])
@pytest.mark.parametrize("layout", ["tall ratings", "wide array"])
def test_whole_matrices(job, tmp_path, measure, of, layout):
    rows = events(70, 40)
    matrix = dense(rows) if layout == "tall ratings" else np.c_[dense(rows).T + 1e4, np.full(40, 7.0)]
    source = write(rows if layout == "tall ratings" else matrix_table(matrix), tmp_path / "in.parquet")
    job("gram", input=source, output=tmp_path / "gram", of=of, measure=measure)
    expected = oracle(matrix if of == "rows" else matrix.T, measure)
    np.testing.assert_allclose(read(tmp_path / "gram", "i", "j")["value"], expected.ravel(), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("of", ["columns", "rows"])
def test_nearest_others_with_ties(spark, of):
    rows = events(70, 40)
    found = mfspark.gram(spark.createDataFrame(rows), of=of, top=4).toPandas().sort_values(["i", "rank"])
    values = oracle(dense(rows) if of == "rows" else dense(rows).T, "dot")
    assert found["j"].tolist() == [j for i, own in enumerate(values) for j in best(own, 4, np.arange(len(own)) != i)]
    np.testing.assert_allclose(found["value"], values[found["i"], found["j"]])


def test_a_huge_whole_matrix_is_refused_but_its_top_is_not(job, tmp_path):
    items = np.arange(16_000)
    source = write(pd.DataFrame({"user": items // 2, "item": items, "rating": 1.0}), tmp_path / "in.parquet")
    with pytest.raises(InputError, match=r"GB.*--top"):
        job("gram", input=source, output=tmp_path / "gram")
    job("gram", input=source, output=tmp_path / "gram", top=1, measure="cosine")
    assert (read(tmp_path / "gram", "i")["j"] == items ^ 1).all()
