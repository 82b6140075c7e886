"""PCA and SVD models, and the functions that fit them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from mfspark.api.model import Model
from mfspark.blocks.scans import fetch
from mfspark.blocks.workspace import Workspace, restarting
from mfspark.decomposition import similarity
from mfspark.decomposition.fit import Components, decompose
from mfspark.decomposition.reading import Source, read_matrix
from mfspark.decomposition.routes import surely_by_columns
from mfspark.decomposition.transform import transform
from mfspark.errors import InputError
from mfspark.io.arrays import to_lists, to_matrix, whole
from mfspark.io.models import ModelFolder
from mfspark.io.scratch import table_of_rows
from mfspark.io.table import Table
from mfspark.options.base import Options, refuse_unknown
from mfspark.options.decomposition import Gram, Pca, Svd, Transform
from mfspark.options.tables import MatrixLayout, Reading, Spread
from mfspark.progress import log

OPTIONS: dict[str, type[Svd]] = {"pca": Pca, "svd": Svd}
_FOLDERS = {"pca": ("loadings", "scores"), "svd": ("v", "u")}


@dataclass(repr=False)
class Decomposition(Model):
    """A PCA, with `loadings` and `scores`, or an SVD, with `v` and `u`."""

    session: SparkSession
    components: Components
    row_table: Table | None
    layout: dict[str, Any]
    settings: dict[str, Any]
    report: dict[str, Any]
    version: str | None = None

    def __repr__(self) -> str:
        return f"Decomposition({self.kind}, rank {self.rank}, {self.components.rows:,} × {len(self.components.mean):,})"

    @property
    def kind(self) -> str:
        return "pca" if self.components.centred else "svd"

    @property
    def rank(self) -> int:
        return len(self.components.singular_values)

    @property
    def spectrum(self) -> DataFrame:
        """component, singular_value, explained_variance, explained_variance_ratio."""
        return self._frame("spectrum")

    @property
    def loadings(self) -> DataFrame:
        """PCA: id, features, mean, scale for each column."""
        return self._frame("loadings")

    @property
    def scores(self) -> DataFrame:
        """PCA: id, features for each row."""
        return self._frame("scores")

    @property
    def u(self) -> DataFrame:
        """SVD: id, features for each row."""
        return self._frame("u")

    @property
    def v(self) -> DataFrame:
        """SVD: id, features for each column."""
        return self._frame("v")

    def transform(self, rows: DataFrame, **options: Any) -> DataFrame:
        """`rows` with their `scores`; with inverse=True or reconstruct=True, with their `reconstruction`."""
        return self.transform_table(Table.of(rows), options)[0].frame

    def transform_table(self, table: Table, options: Mapping[str, Any]) -> tuple[Table, dict[str, Any]]:
        refuse_unknown(options, Transform, Reading, Spread)
        return transform(
            self.components, self.layout, table, Transform.pick(options), Reading.pick(options), Spread.pick(options)
        )

    @cached_property
    def tables(self) -> dict[str, Table]:
        own, (by_column, by_row) = self.components, _FOLDERS[self.kind]
        spectrum = {"component": np.arange(self.rank, dtype=np.int32), "singular_value": own.singular_values}
        spectrum |= {"explained_variance": own.variances, "explained_variance_ratio": own.ratios}
        columns = {"id": own.column_ids, "features": to_lists(own.vectors)}
        columns |= {"mean": own.mean, "scale": own.scale} if own.centred else {"fill": own.mean}
        columns["position"] = np.arange(len(own.mean), dtype=np.int32)
        tables = {
            name: table_of_rows(self.session, pa.table(rows))
            for name, rows in (("spectrum", spectrum), (by_column, columns))
        }
        return tables | ({by_row: self.row_table} if self.row_table else {})

    def document(self) -> dict[str, Any]:
        own = self.components
        return {
            "kind": self.kind,
            "rank": self.rank,
            "rows": own.rows,
            "columns": len(own.mean),
            "total": own.total,
            "layout": self.layout,
            "settings": self.settings,
            "report": self.report,
        }

    @classmethod
    def open(cls, folder: ModelFolder) -> Self:
        saved, spark = folder.document, folder.spark
        (by_column, by_row), settings, centred = _FOLDERS[saved["kind"]], saved["settings"], saved["kind"] == "pca"
        with Workspace(spark) as workspace:
            spectrum = fetch(workspace, folder.table("spectrum", saved["rank"])).sort_by("component")
            columns = fetch(workspace, folder.table(by_column, saved["columns"])).sort_by("position")
        if not all(
            np.isfinite(part).all()
            for part in (to_matrix(columns["features"], saved["rank"]), spectrum["singular_value"])
        ):
            raise InputError(f"{folder.place} holds numbers that are not finite, so it is damaged. Restore it.")
        components = Components(
            whole(columns["id"]),
            to_matrix(columns["features"], saved["rank"]),
            spectrum["singular_value"].to_numpy(),
            columns["mean" if centred else "fill"].to_numpy(),
            columns["scale"].to_numpy() if centred else np.ones(len(columns)),
            centred,
            settings.get("whiten", False),
            saved["rows"],
            saved["total"],
        )
        rows = None if settings.get("no_scores") else folder.table(by_row, saved["rows"])
        return cls(spark, components, rows, saved["layout"], settings, saved["report"], folder.version)

    def _frame(self, name: str) -> DataFrame:
        if name not in self.tables:
            raise AttributeError(f"This {self.kind} model has no {name}; it has {', '.join(self.tables)}.")
        return self.tables[name].frame


def fit_pca(matrix: DataFrame | Table, **options: Any) -> Decomposition:
    """The principal components of a table's rows. Takes the options of the `pca` job."""
    return _fit("pca", Table.of(matrix), options)


def fit_svd(matrix: DataFrame | Table, **options: Any) -> Decomposition:
    """The thin, truncated SVD. Takes the options of the `svd` job."""
    return _fit("svd", Table.of(matrix), options)


def gram(matrix: DataFrame, **options: Any) -> DataFrame:
    """i, j, value for the pairs of columns or rows. Takes the options of the `gram` job."""
    return gram_table(Table.of(matrix), options)[0].frame


@restarting
def gram_table(table: Table, given: Mapping[str, Any]) -> tuple[Table, dict[str, Any]]:
    options = _checked(given, Gram)

    def check(rows: int, columns: int) -> None:
        similarity.refuse_too_many(rows if options.of == "rows" else columns, options)

    with Workspace(table.spark) as workspace:
        source = read_matrix(workspace, table, given, check)
        result, report = similarity.gram(source.matrix, options)
    return result, {"rows": source.rows, **report}


def read_source(workspace: Workspace, table: Table, given: Mapping[str, Any]) -> Source:
    widest = surely_by_columns(table.rows or 0, Svd.pick(given), workspace.resources)
    return read_matrix(workspace, table, given, products_up_to=widest)


def fit_source(source: Source, options: Svd, earlier: Model | None = None) -> Decomposition:
    """PCA if the options are `Pca`, else SVD. Signs follow an `earlier` model."""
    if earlier is not None and not isinstance(earlier, Decomposition):
        raise InputError(f"The signs of a decomposition can't follow {earlier!r}.")
    settings = dataclasses.asdict(options)
    components, rows, report = decompose(
        source.matrix,
        Pca(**settings),
        isinstance(options, Pca),
        source.exchange,
        earlier.components if earlier else None,
    )
    shape, explained = "{:,} × {:,}".format(*report["shape"]), f"{report['explained_variance_ratio']:.1%}"
    log.info(
        "%d components of a %s matrix, by the %s route, explain %s", report["rank"], shape, report["route"], explained
    )
    spark = source.matrix.chunks.workspace.spark
    return Decomposition(spark, components, rows, source.layout, settings, {"rows": source.rows, **report})


@restarting
def _fit(kind: str, table: Table, given: Mapping[str, Any]) -> Decomposition:
    options = _checked(given, OPTIONS[kind])
    with Workspace(table.spark) as workspace:
        return fit_source(read_source(workspace, table, given), options)


def _checked(given: Mapping[str, Any], group: type[Options]) -> Any:
    refuse_unknown(given, group, MatrixLayout, Reading, Spread)
    return group.pick(given)
