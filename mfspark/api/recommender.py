"""A fitted ALS model."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pyspark.sql import DataFrame

from mfspark.als.factorization import Coding, Factorization
from mfspark.als.objective import Objective
from mfspark.api.model import Model
from mfspark.blocks.grid import ITEMS, USERS
from mfspark.blocks.results import copy_of
from mfspark.evaluation.evaluate import evaluate
from mfspark.io.models import ModelFolder
from mfspark.io.table import Table
from mfspark.options.base import Options, refuse_unknown
from mfspark.options.recommendation import Evaluate, Recommend, Similar
from mfspark.options.tables import Pairs, Reading, Spread
from mfspark.serving.predict import predict
from mfspark.serving.recommend import Request, recommend
from mfspark.serving.similar import similar

_FOLDERS = ("user_factors", "item_factors")


@dataclass(repr=False)
class Recommender(Model):
    """A score is offset + user bias + item bias + user features · item features.

    Methods take the options of the job of the same name as keyword arguments.
    """

    factorization: Factorization
    settings: dict[str, Any]
    report: dict[str, Any]
    version: str | None = None

    def __repr__(self) -> str:
        users, items = self.factorization.sizes
        return f"Recommender({self.feedback}, rank {self.rank}, {users:,} users, {items:,} items)"

    @property
    def kind(self) -> str:
        return "als"

    @property
    def user_factors(self) -> DataFrame:
        """id, features, bias, count."""
        return self.factorization.tables[USERS].frame

    @property
    def item_factors(self) -> DataFrame:
        """id, features, bias, count."""
        return self.factorization.tables[ITEMS].frame

    @property
    def rank(self) -> int:
        return self.factorization.objective.rank

    @property
    def feedback(self) -> str:
        return self.factorization.objective.feedback

    @property
    def offset(self) -> float:
        return self.factorization.coding.offset

    def predict(self, pairs: DataFrame, **options: Any) -> DataFrame:
        """Every row of `pairs`, with its `prediction`, and `cold` where the user or the item is unknown."""
        refuse_unknown(options, Pairs, Spread)
        return predict(self.factorization, Table.of(pairs), Pairs.pick(options), Spread.pick(options).exchange).frame

    def recommend(
        self,
        history: DataFrame | None = None,
        *,
        users: DataFrame | None = None,
        items: DataFrame | None = None,
        **options: Any,
    ) -> DataFrame:
        """Each user's `top` items, without those in their `history`: user, item, rank, score, source."""
        return recommend(self.factorization, request(Recommend, options, history, users, items))[0].frame

    def similar(self, **options: Any) -> DataFrame:
        """Each item's `top` nearest items, or each user's with of="users": id, similar, rank, score."""
        refuse_unknown(options, Similar, Spread)
        return similar(self.factorization, Similar.pick(options), Spread.pick(options))[0].frame

    def evaluate(self, test: DataFrame, history: DataFrame | None = None, **options: Any) -> dict[str, Any]:
        """`metrics` and `baseline` on the test rows, with the counts behind them."""
        return evaluate(self.factorization, Table.of(test), request(Evaluate, options, history))

    def detached(self) -> Self:
        """The same model, no longer reading from the folder that it was loaded from."""
        users, items = map(copy_of, self.factorization.tables)
        return dataclasses.replace(self, factorization=dataclasses.replace(self.factorization, tables=(users, items)))

    @property
    def tables(self) -> dict[str, Table]:
        return dict(zip(_FOLDERS, self.factorization.tables, strict=True))

    def document(self) -> dict[str, Any]:
        plain = self.factorization
        return {
            "kind": self.kind,
            "offset": self.offset,
            "range": plain.range,
            "rank": self.rank,
            "effective_rank": plain.effective_rank,
            "feedback": self.feedback,
            "users": plain.sizes[USERS],
            "items": plain.sizes[ITEMS],
            "settings": self.settings,
            "reading": dataclasses.asdict(plain.reading),
            "header": plain.header,
            "report": self.report,
            "objective": dataclasses.asdict(plain.objective),
            "typical": [row.tolist() for row in plain.typical],
            "basis": None if plain.coding.basis is None else plain.coding.basis.tolist(),
        }

    @classmethod
    def open(cls, folder: ModelFolder) -> Self:
        saved = folder.document
        plain = Factorization(
            Coding(Objective.from_json(saved["objective"]), saved["basis"] and np.array(saved["basis"])),
            (folder.table(_FOLDERS[USERS], saved["users"]), folder.table(_FOLDERS[ITEMS], saved["items"])),
            (saved["users"], saved["items"]),
            (np.array(saved["typical"][USERS]), np.array(saved["typical"][ITEMS])),
            saved["range"] and tuple(saved["range"]),
            Reading.pick(saved["reading"]),
            saved["effective_rank"],
            saved.get("header"),
        )
        return cls(plain, saved["settings"], saved["report"], folder.version)


def request(group: type[Options], options: dict[str, Any], *tables: DataFrame | Table | None) -> Request:
    """`tables` are the history, the users and the items."""
    refuse_unknown(options, group, Reading, Spread)
    history, users, items = (None if table is None else Table.of(table) for table in (*tables, None, None)[:3])
    return Request(Recommend.pick(options), Reading.pick(options), Spread.pick(options), history, users, items)
