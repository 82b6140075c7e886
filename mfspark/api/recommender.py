"""A fitted ALS model."""

from dataclasses import dataclass, field, replace
from typing import Self

from pyspark.sql import DataFrame, SparkSession

from mfspark.als.factorization import Factorization
from mfspark.als.fit import AlsModel
from mfspark.api.model import Model, open_model_table
from mfspark.api.public import public_method
from mfspark.api.tables import Data, ReportedFrame, Result, as_table
from mfspark.data.block import ITEMS, USERS
from mfspark.engines.registry import open_engine
from mfspark.engines.writing import copy_of
from mfspark.errors import InputError
from mfspark.evaluation.evaluate import evaluate
from mfspark.io.table import Table
from mfspark.io.text_tables import Usage
from mfspark.json_types import Json
from mfspark.options.als import EvaluateJob, PredictJob, RecommendJob, SimilarJob
from mfspark.scoring.metadata import FACTOR_TABLES, NEIGHBOURS, AlsMetadata
from mfspark.serving.blocks import ListRequest
from mfspark.serving.predict import predict
from mfspark.serving.recommend import recommend
from mfspark.serving.similar import similar
from mfspark.storage.models import ModelFolder


class _PredictArguments(PredictJob):
    pairs: Data = field(kw_only=False)


class _RecommendArguments(RecommendJob):
    history: Data | None = field(default=None, kw_only=False)
    users: Data | None = None
    items: Data | None = None


class _EvaluateArguments(EvaluateJob):
    test: Data = field(kw_only=False)
    history: Data | None = field(default=None, kw_only=False)
    against: Model | None = None


@dataclass(repr=False)
class Recommender(Model):
    """An ALS model, whose prediction is offset + user bias + item bias + user features · item features."""

    factorization: Factorization
    settings: Json
    report: Json
    version: str | None = None

    def __repr__(self) -> str:
        users, items = self.factorization.metadata.sizes
        return f"Recommender({self.feedback}, rank {self.rank}, {users:,} users, {items:,} items)"

    @property
    def kind(self) -> str:
        return "als"

    @property
    def user_factors(self) -> DataFrame:
        """Each user's id, features, bias and count."""
        return self.factorization.tables[USERS].frame

    @property
    def item_factors(self) -> DataFrame:
        """Each item's id, features, bias and count."""
        return self.factorization.tables[ITEMS].frame

    @property
    def rank(self) -> int:
        """The length of a row's features."""
        return self.factorization.metadata.objective.rank

    @property
    def feedback(self) -> str:
        """The kind of data that the model was fitted to."""
        return self.factorization.metadata.objective.loss.feedback

    @property
    def offset(self) -> float:
        """The constant in every prediction."""
        return self.factorization.metadata.codec.offset

    @public_method(_PredictArguments)
    def predict(self, given: _PredictArguments) -> ReportedFrame:
        """Every row of `pairs` with its `prediction`, and `cold` where the user or the item is unknown. It is lazy."""
        pairs = as_table(given.pairs, given, replace(self._usage, needed=()))
        with open_engine(self.spark) as engine:
            return Result(
                {"": predict(engine, self.factorization, pairs, given.only(PredictJob))}, {}, ("predictions",)
            ).frame()

    @public_method(_RecommendArguments)
    def recommend(self, given: _RecommendArguments) -> ReportedFrame:
        """Each user's best items, without those in their `history`: the user, the item, rank, score and source.

        `users` limits who gets a list, and `items` what may be in one.
        """
        history = None if given.history is None else as_table(given.history, given, self._usage)
        users, items = (
            None if ids is None else as_table(ids, given, replace(self._usage, layout="list"))
            for ids in (given.users, given.items)
        )
        with open_engine(self.spark) as engine:
            table, report = recommend(
                engine, self.factorization, ListRequest(given.only(RecommendJob), history, users, items)
            )
        return Result({"": table}, report).frame()

    @public_method(SimilarJob)
    def similar(self, given: SimilarJob) -> ReportedFrame:
        """Each item's nearest items, or each user's nearest users: id, similar, rank and score."""
        with open_engine(self.spark) as engine:
            table, report = similar(engine, self.factorization, given)
        return Result({"": table}, report).frame()

    @public_method(_EvaluateArguments)
    def evaluate(self, given: _EvaluateArguments) -> Json:
        """The model's `metrics` and the `baseline`'s on the `test` rows. Lists need the `history` to leave out.

        `against` is a second model, and adds the `difference` between the two.
        """
        other = as_als(given.against, "--against")
        history = None if given.history is None else as_table(given.history, given, self._usage)
        test, request = as_table(given.test, given, self._usage), ListRequest(given.only(RecommendJob), history)
        with open_engine(self.spark) as engine:
            return evaluate(engine, self.factorization, test, request, other and other.factorization)

    def detached(self) -> Self:
        """The same model, no longer reading from the folder that it was loaded from."""
        users, items = map(copy_of, self.factorization.tables)
        neighbours = self.factorization.neighbours and copy_of(self.factorization.neighbours)
        return replace(self, factorization=replace(self.factorization, tables=(users, items), neighbours=neighbours))

    @property
    def tables(self) -> dict[str, Table]:
        neighbours = {NEIGHBOURS: self.factorization.neighbours} if self.factorization.neighbours else {}
        return dict(zip(FACTOR_TABLES, self.factorization.tables, strict=True)) | neighbours

    def document(self) -> Json:
        return {
            "kind": self.kind,
            **self.factorization.metadata.to_json(),
            "settings": self.settings,
            "report": self.report,
        }

    @classmethod
    def open(cls, spark: SparkSession, folder: ModelFolder) -> Self:
        """The model in a folder. `mfspark.load` is the way to call this."""
        saved, metadata = folder.document, AlsMetadata.from_json(folder.document)
        users, items = (
            open_model_table(spark, folder, *table) for table in zip(FACTOR_TABLES, metadata.sizes, strict=True)
        )
        neighbours = open_model_table(spark, folder, NEIGHBOURS, metadata.edges) if metadata.edges else None
        return cls(
            Factorization(metadata, (users, items), neighbours), saved["settings"], saved["report"], folder.version
        )

    @property
    def _usage(self) -> Usage:
        return Usage(
            trained=Usage.roles_in(vars(self.factorization.metadata.reading)), header=self.factorization.metadata.header
        )


def as_als(model: Model | None, flag: str = "--init") -> AlsModel | None:
    """The model that an option names, which has to be one of ALS."""
    if model is not None and not isinstance(model, Recommender):
        raise InputError(f"{flag} needs an ALS model, not {model!r}.")
    return AlsModel(model.factorization, model.settings, model.report) if model else None
