"""The conversion between a fit's rows and the rows of a model's factor tables."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mfspark.data.arrays import factor_matrix, to_lists
from mfspark.data.block import ITEMS, USERS
from mfspark.objective.layout import transform_factors
from mfspark.objective.objective import Objective

PICKS = "pick_features"
"""The column in which a model of stars keeps the factors of what people pick."""


@dataclass(frozen=True)
class FactorCodec:
    """Published features are the fit's factors in the ratings' units, times a `rotation`."""

    objective: Objective
    rotation: np.ndarray | None = None
    """An orthogonal (rank, rank) matrix. Only learned priors need one, as they belong to the fit's own axes."""
    column: str = "features"
    """The column of the factor tables that `decode` reads."""

    @property
    def offset(self) -> float:
        """The score of an unknown pair. It includes the biases' means, so that 0 is the best bias for an unknown id."""
        loss, regulariser = self.objective.loss, self.objective.regulariser
        return loss.offset + loss.scale * (regulariser.bias_mean(USERS) + regulariser.bias_mean(ITEMS))

    def schema(self, id_type: pa.DataType) -> pa.Schema:
        """The columns of a factor table."""
        columns = {"id": id_type, "features": pa.list_(pa.float32()), "bias": pa.float32(), "count": pa.int64()}
        return pa.schema(columns | ({"variance": pa.float32()} if self.objective.regulariser.is_learned else {}))

    def published(self, side: int, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, (rows, rank), and the biases, (rows,), of a fit's rows."""
        layout, mean = self.objective.layout, self.objective.regulariser.bias_mean(side)
        features = transform_factors(X[:, : layout.rank] * np.float32(layout.scale**0.5), self.rotation)
        if not layout.has_biases:
            return features, np.zeros(len(X), np.float32)
        return features, (X[:, layout.bias_column(side)] - mean) * np.float32(layout.scale)

    def encode(self, side: int, ids: pa.Array, X: np.ndarray, counts: np.ndarray) -> pa.Table:
        """A fit's rows as rows of a factor table."""
        (features, biases), schema = self.published(side, X), self.schema(ids.type)
        variances = [X[:, self.objective.layout.variance_column(side)] ** 2] if "variance" in schema.names else []
        return pa.table([ids, to_lists(features), biases, counts, *variances], schema.names)

    def decode(self, side: int, rows: pa.Table) -> np.ndarray:
        """Rows of a factor table as a fit's rows, (rows, width)."""
        layout, X = self.objective.layout, self.objective.prior_rows(side, len(rows))
        X[:, : layout.rank] = factor_matrix(rows[self.column], layout.rank, rows["bias"]) / np.float32(
            layout.scale**0.5
        )
        if layout.has_biases:
            X[:, layout.bias_column(side)] += rows["bias"].to_numpy() / np.float32(layout.scale)
        if self.objective.regulariser.is_learned:
            X[:, layout.variance_column(side)] = np.sqrt(rows["variance"].to_numpy())
        return transform_factors(X, None if self.rotation is None else self.rotation.T)
