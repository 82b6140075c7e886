"""The other libraries' side of each timing. Each function runs in a process of its own."""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks import scoring
from benchmarks.measuring import session
from benchmarks.scoring import Factors

ALPHA, IMPLICIT_REG, MLLIB_REG, CMFREC_REG = 10.0, 100.0, 0.05, 15.0
Result = dict[str, Any]


def events_in(source: str | Path) -> sparse.csr_matrix:
    rows = pd.read_parquet(source)
    return scoring.matrix(rows.assign(rating=1), (rows["user"].max() + 1, rows["item"].max() + 1))


def implicit_loss(factors: Factors, events: sparse.csr_matrix) -> float:
    """Confidence 1 + ALPHA on each event, 1 elsewhere, and a flat ridge."""
    scores, (X, Y) = factors.scores(*events.nonzero()), (side.astype(float) for side in (factors.users, factors.items))
    observed = np.sum((1 + ALPHA) * (1 - scores) ** 2 - scores**2)
    return float(observed + np.sum((X.T @ X) * (Y.T @ Y)) + IMPLICIT_REG * (np.sum(X**2) + np.sum(Y**2)))


def mllib_loss(factors: Factors, rows: pd.DataFrame) -> float:
    user, item = rows["user"].to_numpy(), rows["item"].to_numpy()
    penalty = (factors.users**2).sum(1)[user].sum(dtype=float) + (factors.items**2).sum(1)[item].sum(dtype=float)
    return float(np.sum((factors.scores(user, item) - rows["rating"]) ** 2) + MLLIB_REG * penalty)


def saved_factors(folder: Path, shape: tuple[int, int], names: tuple[str, str], offset: float | None = None) -> Factors:
    sides = [(pd.read_parquet(folder / name), size) for name, size in zip(names, shape, strict=True)]
    biases = [] if offset is None else [*(scoring.by_id(*side, "bias") for side in sides), offset]
    return Factors(*(scoring.by_id(*side) for side in sides), *biases)


def irspack(source: str, rank: int, sweeps: int, cores: int) -> Result:
    from irspack import IALSRecommender

    events, seconds = events_in(source), []
    model = IALSRecommender(
        events * ALPHA, rank, alpha0=1, reg=IMPLICIT_REG, nu=0, loss_type="ORIGINAL", n_threads=cores
    )
    model.start_learning()
    for _ in range(sweeps):
        began = time.perf_counter()
        model.run_epoch()
        seconds.append(time.perf_counter() - began)
    factors = Factors(model.get_user_embedding(), model.get_item_embedding())
    return {"sweep": float(np.median(seconds)), "loss": implicit_loss(factors, events)}


def implicit(source: str, rank: int, sweeps: int, cores: int) -> Result:
    from implicit.cpu.als import AlternatingLeastSquares

    events, seconds = events_in(source), []
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(rank, IMPLICIT_REG, 1 + ALPHA, iterations=sweeps, num_threads=cores)
        model.fit(events, show_progress=False, callback=lambda _, elapsed, __: seconds.append(elapsed))
    return {
        "sweep": float(np.median(seconds)),
        "loss": implicit_loss(Factors(model.user_factors, model.item_factors), events),
    }


def cmfrec(source: str, rank: int, sweeps: int, cores: int) -> Result:
    from cmfrec import CMF_implicit

    events = events_in(source)
    model, seconds = _cmfrec(CMF_implicit, events, sweeps, k=rank, lambda_=IMPLICIT_REG, alpha=ALPHA, nthreads=cores)
    return {"sweep": seconds, "loss": implicit_loss(Factors(model.A_, model.B_), events)}


def cmfrec_explicit(train: str, test: str, rank: int, sweeps: int, cores: int) -> Result:
    from cmfrec import CMF

    rows, held = pd.read_parquet(train), pd.read_parquet(test)
    ratings = scoring.matrix(rows, tuple(pd.concat([rows, held])[["user", "item"]].max() + 1))
    model, seconds = _cmfrec(CMF, ratings, sweeps, k=rank, lambda_=CMFREC_REG, nthreads=cores)
    parts = map(np.nan_to_num, (model.A_, model.B_, model.user_bias_, model.item_bias_))
    return {"sweep": seconds, "rmse": scoring.rmse(Factors(*parts, model.glob_mean_), rows, held)}


def _cmfrec(kind: Any, ratings: sparse.csr_matrix, sweeps: int, **settings: Any) -> tuple[Any, float]:
    """It reports no sweep times, so a fit of one sweep is taken off a longer one."""
    cells, seconds = ratings.tocoo(), []
    for count in 1, sweeps:
        model = kind(
            niter=count, use_cg=True, use_float=True, finalize_chol=False, precompute_for_predictions=False, **settings
        )
        began = time.perf_counter()
        model.fit(cells)
        seconds.append(time.perf_counter() - began)
    return model, (seconds[1] - seconds[0]) / (sweeps - 1)


def _mllib_session(cores: int, output: str) -> tuple[Any, str]:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    spark = session(cores, Path(output).parent, "10g")
    return spark, spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()


def mllib_fit(source: str, output: str, cores: int, blocks: int, settings: dict[str, Any]) -> Result:
    from pyspark.ml.recommendation import ALS

    (spark, blas), began = _mllib_session(cores, output), time.perf_counter()
    ALS(seed=0, **settings).setNumBlocks(blocks).fit(spark.read.parquet(source)).write().overwrite().save(output)
    return {"seconds": time.perf_counter() - began, "blas": blas}


def mllib_recommend(model: str, output: str, cores: int) -> Result:
    from pyspark.ml.recommendation import ALSModel

    (spark, blas), began = _mllib_session(cores, output), time.perf_counter()
    ALSModel.load(model).recommendForAllUsers(10).write.mode("overwrite").parquet(output)
    return {"seconds": time.perf_counter() - began, "blas": blas, "users": spark.read.parquet(output).count()}


def mllib_pca(source: str, output: str, cores: int, rank: int) -> Result:
    from pyspark.ml.feature import PCA
    from pyspark.ml.functions import array_to_vector

    (spark, blas), began = _mllib_session(cores, output), time.perf_counter()
    rows = spark.read.parquet(source).withColumn("features", array_to_vector("features")).cache()
    model = PCA(k=rank, inputCol="features", outputCol="scores").fit(rows)
    model.transform(rows).select("id", "scores").write.mode("overwrite").parquet(output)
    return {"seconds": time.perf_counter() - began, "blas": blas, "explained": float(sum(model.explainedVariance))}


def mllib_svd(source: str, output: str, cores: int, rank: int) -> Result:
    """Uncentred, and without U: centring would make its rows dense."""
    from pyspark.mllib.common import callMLlibFunc
    from pyspark.mllib.linalg.distributed import CoordinateMatrix

    (spark, blas), began = _mllib_session(cores, output), time.perf_counter()
    cells = spark.read.parquet(source).selectExpr("bigint(user)", "bigint(item)", "double(rating)")
    # As Scala would load it: the public constructor sends every cell through Python.
    rows = CoordinateMatrix(callMLlibFunc("createCoordinateMatrix", cells, 0, 0)).toRowMatrix()
    rows._java_matrix_wrapper._java_model.rows().cache()
    values = rows.computeSVD(rank).s
    return {"seconds": time.perf_counter() - began, "blas": blas, "squares": float(values.dot(values))}


def sklearn_pca(source: str, output: str, rank: int, dtype: str) -> Result:
    from sklearn.decomposition import PCA

    began, table = time.perf_counter(), pq.read_table(source)
    if "features" in table.column_names:
        matrix = table["features"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    else:
        matrix = sparse.csr_matrix((table["rating"].to_numpy(), (table["user"].to_numpy(), table["item"].to_numpy())))
    model = PCA(rank, random_state=0)
    scores = pa.FixedSizeListArray.from_arrays(model.fit_transform(matrix.astype(dtype, copy=False)).ravel(), rank)
    pq.write_table(pa.table({"features": scores}), output, use_dictionary=False)
    return {"seconds": time.perf_counter() - began, "explained": float(model.explained_variance_ratio_.sum())}
