"""A finished ALS model as plain data, and the conversion between its tables and a fit's rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mfspark.als.half_step import apply_turn
from mfspark.als.objective import Objective
from mfspark.io.arrays import factor_matrix, to_lists
from mfspark.io.table import Table
from mfspark.options.tables import Reading


@dataclass(frozen=True)
class Coding:
    """Published features are the fit's factors in the ratings' units, times `basis`."""

    objective: Objective
    basis: np.ndarray | None = None
    """Orthogonal. Only learned priors need one, as they belong to the fit's own axes."""

    @property
    def offset(self) -> float:
        """Includes the biases' means, so that 0 is the best bias for an unknown id."""
        objective = self.objective
        return objective.offset + objective.scale * (objective.bias_mean(0) + objective.bias_mean(1))

    def schema(self, id_type: pa.DataType) -> pa.Schema:
        columns = {"id": id_type, "features": pa.list_(pa.float32()), "bias": pa.float32(), "count": pa.int64()}
        return pa.schema(columns | ({"variance": pa.float32()} if self.objective.priors else {}))

    def published(self, role: int, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(features, biases)."""
        objective = self.objective
        features = apply_turn(X[:, : objective.rank] * np.float32(objective.scale**0.5), self.basis)
        if not objective.has_biases:
            return features, np.zeros(len(X), np.float32)
        return features, (X[:, objective.bias_column(role)] - objective.bias_mean(role)) * np.float32(objective.scale)

    def to_rows(self, role: int, ids: pa.Array, X: np.ndarray, counts: np.ndarray) -> pa.Table:
        features, biases = self.published(role, X)
        doubts = [X[:, self.objective.doubt_column(role)] ** 2] if self.objective.priors else []
        return pa.table([ids, to_lists(features), biases, counts, *doubts], self.schema(ids.type).names)

    def from_rows(self, role: int, rows: pa.Table) -> np.ndarray:
        objective = self.objective
        X = objective.blank(role, len(rows))
        X[:, : objective.rank] = factor_matrix(rows["features"], objective.rank, rows["bias"]) / np.float32(
            objective.scale**0.5
        )
        if objective.has_biases:
            X[:, objective.bias_column(role)] += rows["bias"].to_numpy() / np.float32(objective.scale)
        if objective.priors:
            X[:, objective.doubt_column(role)] = np.sqrt(rows["variance"].to_numpy())
        return apply_turn(X, None if self.basis is None else self.basis.T)


@dataclass(frozen=True)
class Factorization:
    coding: Coding
    tables: tuple[Table, Table]
    """Users, then items, as in every pair."""
    sizes: tuple[int, int]
    typical: tuple[np.ndarray, np.ndarray]
    """The features to assume for an unknown id."""
    range: tuple[float, float] | None
    reading: Reading
    """How the training table was read."""
    effective_rank: int
    header: list[str] | None = None
    """The names that the training file's columns were given, if it had no header."""

    @property
    def objective(self) -> Objective:
        return self.coding.objective

    def bytes_of(self, role: int) -> int:
        return self.sizes[role] * (4 * self.objective.rank + 32)

    def id_type(self, role: int) -> pa.DataType:
        return self.tables[role].type_of("id")

    def column_name(self, role: int) -> str:
        return (self.reading.user_col or "user", self.reading.item_col or "item")[role]
