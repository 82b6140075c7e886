"""PCA and SVD models, and the functions that fit them."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from mfspark.api.model import Model, open_model_table
from mfspark.api.public import public, public_method
from mfspark.api.tables import Data, ReportedFrame, Result, as_matrix_table, as_table
from mfspark.data.arrays import to_lists, to_matrix, whole
from mfspark.decomposition import similarity
from mfspark.decomposition.fit import Components, decompose
from mfspark.decomposition.reading import MatrixInput, read_matrix
from mfspark.decomposition.routes import surely_by_columns
from mfspark.decomposition.transform import transform
from mfspark.engines.registry import open_engine
from mfspark.engines.shards import Engine
from mfspark.errors import InputError
from mfspark.io.scratch import table_of_rows
from mfspark.io.table import Table
from mfspark.io.text_tables import Usage
from mfspark.json_types import Json
from mfspark.options.decomposition import GramJob, Pca, PcaJob, Svd, SvdJob, TransformJob
from mfspark.progress import log
from mfspark.storage.models import ModelFolder

_FOLDERS = {"pca": ("loadings", "scores"), "svd": ("v", "u")}


class _PcaArguments(PcaJob):
    matrix: Data = field(kw_only=False)


class _SvdArguments(SvdJob):
    matrix: Data = field(kw_only=False)


class _GramArguments(GramJob):
    matrix: Data = field(kw_only=False)


class _TransformArguments(TransformJob):
    rows: Data = field(kw_only=False)


@dataclass(repr=False)
class Decomposition(Model):
    """A PCA, with `loadings` and `scores`, or an SVD, with `v` and `u`."""

    session: SparkSession
    components: Components
    row_table: Table | None
    layout: Json
    settings: Json
    report: Json
    version: str | None = None

    def __repr__(self) -> str:
        return f"Decomposition({self.kind}, rank {self.rank}, {self.components.rows:,} × {len(self.components.mean):,})"

    @property
    def kind(self) -> str:
        return "pca" if self.components.centred else "svd"

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.components.singular_values)

    @property
    def spectrum(self) -> DataFrame:
        """Each component's number, singular_value, explained_variance and explained_variance_ratio."""
        return self._frame("spectrum")

    @property
    def loadings(self) -> DataFrame:
        """A PCA's id, features, mean and scale for each column."""
        return self._frame("loadings")

    @property
    def scores(self) -> DataFrame:
        """A PCA's id and features for each row."""
        return self._frame("scores")

    @property
    def u(self) -> DataFrame:
        """An SVD's id and features for each row."""
        return self._frame("u")

    @property
    def v(self) -> DataFrame:
        """An SVD's id and features for each column."""
        return self._frame("v")

    @public_method(_TransformArguments)
    def transform(self, given: _TransformArguments) -> ReportedFrame:
        """The `rows` with their `scores`, or with their `reconstruction`. It is lazy, except for a ratings table."""
        trained, form = (
            Usage.roles_in(self.layout.get("reading", {})),
            "ratings" if "reading" in self.layout else "matrix",
        )
        usage = Usage(
            trained=trained, header=self.layout.get("header"), layout=form, needed=self.layout.get("columns", ())
        )
        with open_engine(self.spark) as engine:
            table, report = transform(
                engine, self.components, self.layout, as_table(given.rows, given, usage), given.only(TransformJob)
            )
        return Result({"": table}, report, ("transformed",)).frame()

    @cached_property
    def tables(self) -> dict[str, Table]:
        components, (by_column, by_row) = self.components, _FOLDERS[self.kind]
        spectrum = {"component": np.arange(self.rank, dtype=np.int32), "singular_value": components.singular_values}
        spectrum |= {"explained_variance": components.variances, "explained_variance_ratio": components.ratios}
        columns = {"id": components.column_ids, "features": to_lists(components.vectors)}
        columns |= (
            {"mean": components.mean, "scale": components.scale} if components.centred else {"fill": components.mean}
        )
        columns["position"] = np.arange(len(components.mean), dtype=np.int32)
        tables = {
            name: table_of_rows(self.session, pa.table(rows))
            for name, rows in (("spectrum", spectrum), (by_column, columns))
        }
        return tables | ({by_row: self.row_table} if self.row_table else {})

    def document(self) -> Json:
        components = self.components
        return {
            "kind": self.kind,
            "rank": self.rank,
            "rows": components.rows,
            "columns": len(components.mean),
            "total": components.total,
            "layout": self.layout,
            "settings": self.settings,
            "report": self.report,
        }

    @classmethod
    def fit(cls, spark: SparkSession, source: MatrixInput, job: PcaJob | SvdJob, previous: Self | None = None) -> Self:
        """Decompose a matrix that has been read. Signs follow a `previous` model. `fit_pca` is the way to call this."""
        options, centred = job.only(Pca), isinstance(job, PcaJob)
        components, rows, report = decompose(
            source.matrix, options, centred, job.exchange, previous.components if previous else None
        )
        shape, explained = "{:,} × {:,}".format(*report["shape"]), f"{report['explained_variance_ratio']:.1%}"
        log.info(
            "%d components of a %s matrix, by the %s route, explain %s",
            report["rank"],
            shape,
            report["route"],
            explained,
        )
        return cls(spark, components, rows, source.layout, settings_of(job), {"rows": source.rows, **report})

    @classmethod
    def open(cls, spark: SparkSession, folder: ModelFolder) -> Self:
        """The model in a folder. `mfspark.load` is the way to call this."""
        saved = folder.document
        (by_column, by_row), settings, centred = _FOLDERS[saved["kind"]], saved["settings"], saved["kind"] == "pca"
        spectrum = folder.read("spectrum", saved["rank"]).sort_by("component")
        columns = folder.read(by_column, saved["columns"]).sort_by("position")
        if not all(
            np.isfinite(part).all()
            for part in (to_matrix(columns["features"], saved["rank"]), spectrum["singular_value"])
        ):
            raise InputError(f"{folder.place} holds numbers that are not finite, so it is damaged. Restore it.")
        components = Components(
            column_ids=whole(columns["id"]),
            vectors=to_matrix(columns["features"], saved["rank"]),
            singular_values=spectrum["singular_value"].to_numpy(),
            mean=columns["mean" if centred else "fill"].to_numpy(),
            scale=columns["scale"].to_numpy() if centred else np.ones(len(columns)),
            centred=centred,
            whiten=settings.get("whiten", False),
            rows=saved["rows"],
            total=saved["total"],
        )
        rows = None if settings.get("no_scores") else open_model_table(spark, folder, by_row, saved["rows"])
        return cls(spark, components, rows, saved["layout"], settings, saved["report"], folder.version)

    def _frame(self, name: str) -> DataFrame:
        if name not in self.tables:
            raise AttributeError(f"This {self.kind} model has no {name}; it has {', '.join(self.tables)}.")
        return self.tables[name].frame


@public(_PcaArguments)
def fit_pca(given: _PcaArguments) -> Decomposition:
    """Find the principal components of the rows of a `matrix`."""
    return _fit(given.matrix, given.only(PcaJob))


@public(_SvdArguments)
def fit_svd(given: _SvdArguments) -> Decomposition:
    """Find the thin, truncated singular value decomposition of a `matrix`."""
    return _fit(given.matrix, given.only(SvdJob))


@public(_GramArguments)
def gram(given: _GramArguments) -> ReportedFrame:
    """Compare the columns or the rows of a `matrix`, pair by pair: i, j and value."""
    table, options = as_matrix_table(given.matrix, given), given.only(GramJob)
    with open_engine(table.spark) as engine:
        source = read_matrix(
            engine, table, options, lambda *shape: similarity.refuse_too_many(shape[options.of == "columns"], options)
        )
        result, report = similarity.gram(source.matrix, options)
    return Result({"": result}, {"rows": source.rows, **report}).frame()


def read_for_fit(engine: Engine, table: Table, job: PcaJob | SvdJob) -> MatrixInput:
    """Read a matrix, and sum its AᵀA in the same pass if the fit is sure to need that."""
    return read_matrix(engine, table, job, products_up_to=surely_by_columns(table.rows or 0, job, engine.resources))


def settings_of(job: PcaJob | SvdJob) -> Json:
    """The `settings` of the model that a job fits."""
    return dataclasses.asdict(job.only(Pca if isinstance(job, PcaJob) else Svd))


def _fit(matrix: Data, job: PcaJob | SvdJob) -> Decomposition:
    table = as_matrix_table(matrix, job)
    with open_engine(table.spark) as engine:
        return Decomposition.fit(table.spark, read_for_fit(engine, table, job), job)
