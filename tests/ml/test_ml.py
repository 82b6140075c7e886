"""The same programs against MLlib and against the adapter."""

import numpy as np
import pytest
from chispa import assert_df_equality
from chispa.schema_comparer import assert_schema_equality
from pyspark.ml import Pipeline, PipelineModel, feature, recommendation
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions

import mfspark
from mfspark import InputError, ml
from support import Saved, events, planted, read, stacked, write

NAMES = {"userCol": "u", "itemCol": "i"}


@pytest.fixture(scope="module")
def ratings(spark):
    return spark.createDataFrame(planted(noise=0.3)[0]).toDF("u", "i", "rating").coalesce(1)


@pytest.fixture(scope="module")
def fitted(ratings):
    """MLlib's model, then ours."""
    return [
        module.ALS(rank=3, maxIter=5, seed=0, **NAMES).setNumBlocks(1).fit(ratings) for module in (recommendation, ml)
    ]


def scores(model):
    users, items = (stacked(side.toPandas().sort_values("id")) for side in (model.userFactors, model.itemFactors))
    return users @ items.T


def test_params_defaults_and_methods_match(fitted):
    pairs = [(recommendation.ALS(), ml.ALS()), fitted, (feature.PCA(k=1), ml.PCA(k=1))]
    for theirs, ours in pairs:
        assert {name for name in dir(theirs) if name[0] != "_"} <= set(dir(ours))
        for param, value in theirs.extractParamMap().items():
            assert param.name in ("seed", "outputCol") or ours.getOrDefault(param.name) == value
    als = ml.ALS(rank=10, seed=0).setMaxIter(5).setRegParam(0.3)
    als.clear(als.regParam)
    assert (als.getMaxIter(), als.getRegParam(), als.copy({als.rank: 2}).getRank(), als.getRank()) == (5, 0.1, 2, 10)


def test_schemas_match(ratings, fitted):
    subset = ratings.where("u = 2 and i < 9").union(
        ratings.limit(1).select(functions.lit(999), functions.lit(999), "rating")
    )
    outputs = [
        lambda model: model.userFactors,
        lambda model: model.itemFactors,
        lambda model: model.transform(ratings),
        lambda model: model.copy({model.predictionCol: "p"}).transform(subset),
        lambda model: model.recommendForAllUsers(3),
        lambda model: model.recommendForAllItems(3),
        lambda model: model.recommendForUserSubset(subset, 3),
        lambda model: model.recommendForItemSubset(subset, 3),
    ]
    for output in outputs:
        theirs, ours = map(output, fitted)
        assert_schema_equality(ours.schema, theirs.schema)
        assert ours.count() == theirs.count()


def test_a_saved_mllib_model_serves_the_same_answers(spark, ratings, fitted, tmp_path):
    theirs = fitted[0]
    theirs.save(str(tmp_path / "saved"))
    ours = ml.ALSModel.load(str(tmp_path / "saved"))
    assert (ours.rank, ours.getUserCol(), ours.uid) == (3, "u", theirs.uid)
    assert_df_equality(ours.itemFactors, theirs.itemFactors, ignore_row_order=True)
    for method, column in ("recommendForAllUsers", "i"), ("recommendForAllItems", "u"):
        lists = (
            getattr(model, method)(4).withColumn("recommendations", functions.col(f"recommendations.{column}"))
            for model in (ours, theirs)
        )
        assert_df_equality(*lists, ignore_row_order=True)
    pairs = spark.createDataFrame([(0, 2), (999, 1), (1, 999), (5, 7)], "u int, i int")
    for strategy in "nan", "drop":
        predicted = (
            model.copy({model.coldStartStrategy: strategy}).transform(pairs).orderBy("u").toPandas()
            for model in (ours, theirs)
        )
        np.testing.assert_allclose(*predicted, atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"nonnegative": True}, {"implicitPrefs": True, "alpha": 3.0}])
def test_quality_is_at_most_half_a_percent_worse_over_several_seeds(spark, settings):
    rows = events(600, 120) if "alpha" in settings else planted(600, 150, noise=0.5, density=0.25)[0]
    train, test = rows.drop(rows.index[::5]), rows[::5]
    frame, target = spark.createDataFrame(train).coalesce(1), 1 if "alpha" in settings else test["rating"]

    def error(module, seed):
        model = module.ALS(rank=4, seed=seed, **settings).setNumBlocks(1).fit(frame)
        return np.sqrt(np.mean((scores(model)[test["user"], test["item"]] - target) ** 2))

    theirs, ours = (np.mean([error(module, seed) for seed in range(5)]) for module in (recommendation, ml))
    assert 0.98 * theirs < ours < 1.005 * theirs  # Non-negative fits come out slightly better than MLlib's.


def test_pipelines_and_parallel_cross_validation_save_and_load(ratings, tmp_path):
    als = ml.ALS(rank=3, maxIter=5, coldStartStrategy="drop", **NAMES)
    pipeline = Pipeline(stages=[feature.SQLTransformer(statement="SELECT * FROM __THIS__"), als])
    grid = ParamGridBuilder().addGrid(als.regParam, [5.0, 0.05]).build()
    validator = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=grid,
        evaluator=RegressionEvaluator(labelCol="rating"),
        numFolds=2,
        parallelism=2,
    )
    tuned = validator.fit(ratings)
    assert tuned.avgMetrics[1] < tuned.avgMetrics[0] / 2
    tuned.save(str(tmp_path / "tuned"))
    CrossValidatorModel.load(str(tmp_path / "tuned")).bestModel.save(path := str(tmp_path / "best"))
    PipelineModel.load(path).write().overwrite().save(path)
    assert_df_equality(PipelineModel.load(path).transform(ratings), tuned.transform(ratings), ignore_row_order=True)
    als.save(str(tmp_path / "als"))
    assert ml.ALS.load(str(tmp_path / "als")).getMaxIter() == 5


def test_text_and_64_bit_ids_with_self_tuning(ratings, fitted):
    wide = ratings.select(
        functions.concat(functions.lit("u"), "u").alias("u"), (functions.col("i") + 2**40).alias("i"), "rating"
    )
    model, evaluator = ml.ALS(rank=3, selfTuning=True, **NAMES).fit(wide), RegressionEvaluator(labelCol="rating")
    assert evaluator.evaluate(model.transform(wide)) < evaluator.evaluate(fitted[0].transform(ratings))
    first = model.recommendForAllUsers(1).first()
    assert first["u"].startswith("u") and first["recommendations"][0]["i"] >= 2**40
    assert first["recommendations"][0]["rating"] <= scores(model).max() + 1e-5


def test_pca_gives_mllibs_uncentred_projection(spark, tmp_path):
    rows = [
        Vectors.sparse(5, [(1, 1.0), (3, 7.0)]),
        Vectors.dense([2.0, 0, 3, 4, 5]),
        Vectors.dense([4.0, 0, 0, 6, 7]),
        Vectors.dense([1.0, 1, 0, 2, 2]),
    ]
    frame = spark.createDataFrame([(row,) for row in rows], ["features"])
    theirs, ours = (module.PCA(k=2, inputCol="features").setOutputCol("out").fit(frame) for module in (feature, ml))

    def projected(model):
        return np.array([row["out"].toArray() for row in model.transform(frame).collect()])

    signs = np.sign(np.sum(ours.pc.toArray() * theirs.pc.toArray(), 0))
    np.testing.assert_allclose(ours.pc.toArray() * signs, theirs.pc.toArray(), atol=1e-10)
    np.testing.assert_allclose(ours.explainedVariance, theirs.explainedVariance)
    np.testing.assert_allclose(projected(ours) * signs, projected(theirs), atol=1e-10)
    assert_schema_equality(ours.transform(frame).schema, theirs.transform(frame).schema)
    for name, model in ("ours", ours), ("theirs", theirs):
        model.save(str(tmp_path / name))
        loaded = ml.PCAModel.load(str(tmp_path / name))
        np.testing.assert_allclose(projected(loaded), projected(model), atol=1e-12)
        assert loaded.getK() == 2
    centred = stacked(mfspark.fit_pca(frame, rank=2).scores.toPandas().sort_values("id"))
    np.testing.assert_allclose(projected(ours.setCenter(True)), centred, atol=1e-10)


def test_convert_in_every_direction(job, fitted, tmp_path):
    source = write(planted(noise=0.3)[0], tmp_path / "in.parquet")
    job("als", input=source, output=tmp_path / "ours", rank=3)
    expected = Saved.at(tmp_path / "ours").scores
    for form in "mllib", "vectors":
        job("convert", model=tmp_path / "ours", to=form, output=tmp_path / form)
    np.testing.assert_allclose(scores(recommendation.ALSModel.load(str(tmp_path / "mllib"))), expected, atol=1e-5)
    users, items = (stacked(read(tmp_path / "vectors" / side, "id")) for side in ("users", "items"))
    np.testing.assert_allclose(users @ items.T, expected, atol=1e-5)

    fitted[0].save(str(tmp_path / "theirs"))
    job("convert", model=tmp_path / "theirs", to="mfspark", output=tmp_path / "converted")
    np.testing.assert_allclose(Saved.at(tmp_path / "converted").scores, scores(fitted[0]), atol=1e-6)
    job("recommend", model=tmp_path / "converted", history=source, refresh=True, output=tmp_path / "lists")
    lists = read(tmp_path / "lists")  # MLlib's last half-step solves the users, so fold-in must reproduce them.
    np.testing.assert_allclose(lists["score"], scores(fitted[0])[lists["u"], lists["i"]], atol=1e-3)
    one_sweep = {"input": source, "rank": 3, "preset": "mllib", "max_iter": 1}
    warm, cold = (
        job("als", init=tmp_path / "theirs", output=tmp_path / "warm", **one_sweep),
        job("als", output=tmp_path / "cold", **one_sweep),
    )
    assert warm["sweeps"][0]["loss"] < cold["sweeps"][0]["loss"] / 1.5


def test_ids_that_mllib_cant_hold_are_refused(job, tmp_path):
    rows = planted()[0].assign(item=lambda rows: rows["item"] + 2**31)
    job("als", input=write(rows, tmp_path / "in.parquet"), output=tmp_path / "model", rank=2, max_iter=1)
    with pytest.raises(InputError, match="32-bit integer ids, and some item"):
        job("convert", model=tmp_path / "model", to="mllib", output=tmp_path / "mllib")


def test_transform_keeps_the_callers_columns_whatever_they_are(ratings, fitted):
    odd = ratings.select("*", functions.lit(1).alias("x"), functions.expr("INTERVAL 2 MONTH AS x"))
    theirs, ours = (model.transform(odd) for model in fitted)
    assert ours.columns == theirs.columns and ours.select(odd["rating"], "prediction").count() == ratings.count()
    assert ours.where(odd["u"] == 3).count() == theirs.where("u = 3").count()
