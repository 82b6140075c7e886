"""The ceremony of a pyspark.ml stage: params with getters and setters, and saving."""

import posixpath
from collections.abc import Callable
from typing import Any, Self

from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from mfspark.api.loading import load
from mfspark.api.model import Model
from mfspark.api.recommender import Recommender


class Declared(Param):
    """A param with its default. None means that it has none."""

    def __init__(self, convert: Callable[[object], object], default: object, doc: str) -> None:
        super().__init__(Params._dummy(), "", doc, convert)
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, title = name, name[0].upper() + name[1:]
        setattr(owner, f"get{title}", lambda stage: stage.getOrDefault(name))
        setattr(owner, f"set{title}", lambda stage, value: stage.setParams(**{name: value}))


class Stage(Params):
    """An estimator or a model whose params are keyword arguments."""

    def __init__(self, **given: object) -> None:
        super().__init__()
        declared = [param for param in self.params if isinstance(param, Declared) and param.default is not None]
        self._setDefault(**{param.name: param.default for param in declared})
        self.setParams(**given)

    def setParams(self, **given: object) -> Self:
        if unknown := [name for name in given if not self.hasParam(name)]:
            raise TypeError(f"{type(self).__name__} has no param {unknown[0]!r}")
        return self._set(**given)


class FittedStage(Stage, MLWritable, MLReadable):
    """A fitted stage, which is saved as its params beside an ordinary mfspark model in model/."""

    def __init__(self, model: Any = None, **given: object) -> None:
        self._model = model
        super().__init__(**given)

    @property
    def model(self) -> Any:
        """The mfspark model behind this stage."""
        return self._model

    @classmethod
    def from_mllib(cls, spark: SparkSession, path: str) -> Model:
        raise NotImplementedError

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)


class _Writer(MLWriter):
    def __init__(self, stage: FittedStage) -> None:
        super().__init__()
        self.stage = stage

    def saveImpl(self, path: str) -> None:
        self.stage.model.save(posixpath.join(path, "model"))
        DefaultParamsWriter.saveMetadata(self.stage, path, self.sc)


class _Reader(MLReader):
    def __init__(self, kind: type[FittedStage]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> FittedStage:
        spark, metadata = self.sparkSession, DefaultParamsReader.loadMetadata(path, self.sc)
        ours = metadata["class"].startswith("mfspark.")
        model = load(spark, posixpath.join(path, "model")) if ours else self.kind.from_mllib(spark, path)
        # Saving a stage or a pipeline over itself deletes the old folder first, so nothing may still be read from it.
        stage = self.kind(model.detached() if isinstance(model, Recommender) else model)
        stage._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(stage, metadata)
        return stage
