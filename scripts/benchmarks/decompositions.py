"""PCA and SVD, from Parquet to Parquet."""

import pandas as pd

from benchmarks import generate, peers
from benchmarks.bench import Bench, Report, peak
from benchmarks.measuring import isolated

_COMPONENTS = 20


def pca(bench: Bench) -> None:
    source, scores = generate.dense(bench.folder, bench.rows // 100, 1000), bench.folder / "scores.parquet"
    rivals = {}
    if "mllib" not in bench.without:
        rivals["MLlib"] = (
            "5×",
            isolated(peers.mllib_pca, source, bench.folder / "mllib-scores", bench.cores, _COMPONENTS),
        )
    rivals["scikit-learn"] = "2×", isolated(peers.sklearn_pca, source, scores, _COMPONENTS, "float32")
    rivals["scikit-learn, float64"] = "", isolated(peers.sklearn_pca, source, scores, _COMPONENTS, "float64")
    ours = bench.ours("pca", "pca", input=source, rank=_COMPONENTS)
    for name, (target, theirs) in rivals.items():
        bench.note("dense PCA", ours["seconds"], name, theirs["seconds"], target, **_outcome(ours, theirs))


def sparse(bench: Bench) -> None:
    theirs = isolated(peers.sklearn_pca, bench.wide, bench.folder / "scores.parquet", _COMPONENTS, "float32")
    ours = bench.ours("pca", "pca", input=bench.wide, rank=_COMPONENTS)
    more = _outcome(ours, theirs) | {"passes": ours.get("passes")}
    bench.note("sparse PCA", ours["seconds"], "scikit-learn", theirs["seconds"], **more)
    if "mllib" not in bench.without:
        theirs = isolated(peers.mllib_svd, bench.wide, bench.folder / "unused", bench.cores, _COMPONENTS)
        ours = bench.ours("svd", "svd", input=bench.wide, rank=_COMPONENTS)
        squares = (pd.read_parquet(bench.folder / "svd/spectrum")["singular_value"] ** 2).sum()
        both = f"{squares:.9g} / {theirs['squares']:.9g}"
        bench.note("sparse SVD", ours["seconds"], "MLlib", theirs["seconds"], squares=both)


def _outcome(ours: Report, theirs: Report) -> Report:
    return {"explained": f"{ours['explained_variance_ratio']:.7f} / {theirs['explained']:.7f}", "peak": peak(ours)}
