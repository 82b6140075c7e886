"""Matrix factorization as PySpark jobs: ALS, PCA and SVD."""

import importlib
from typing import TYPE_CHECKING

from mfspark.errors import InputError, RejectedError

if TYPE_CHECKING:
    from mfspark.api.als import fit_als, split, tune
    from mfspark.api.decomposition import Decomposition, fit_pca, fit_svd, gram
    from mfspark.api.loading import load
    from mfspark.api.mllib import from_mllib, save_mllib
    from mfspark.api.recommender import Recommender
    from mfspark.api.vectors import save_vectors
    from mfspark.cli.running import run
    from mfspark.lifecycle.retrain import retrain
    from mfspark.lifecycle.versions import versions

__version__ = "0.2.0"

__all__ = [
    "Decomposition",
    "InputError",
    "Recommender",
    "RejectedError",
    "fit_als",
    "fit_pca",
    "fit_svd",
    "from_mllib",
    "gram",
    "load",
    "retrain",
    "run",
    "save_mllib",
    "save_vectors",
    "split",
    "tune",
    "versions",
]

# Imported on first use, so that --help is instant and a task loads only what it runs.
_HOMES = {
    "api.decomposition": ("Decomposition", "fit_pca", "fit_svd", "gram"),
    "api.als": ("fit_als", "split", "tune"),
    "api.loading": ("load",),
    "api.mllib": ("from_mllib", "save_mllib"),
    "api.recommender": ("Recommender",),
    "api.vectors": ("save_vectors",),
    "cli.running": ("run",),
    "lifecycle.retrain": ("retrain",),
    "lifecycle.versions": ("versions",),
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _imported(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mfspark.{module}"), name)
    raise AttributeError(f"module 'mfspark' has no attribute {name!r}")


if not TYPE_CHECKING:  # Type checkers see the imports above, and so reject a misspelt name.
    __getattr__ = _imported
