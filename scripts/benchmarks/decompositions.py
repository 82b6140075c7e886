"""PCA and SVD, from Parquet to Parquet."""

from collections.abc import Callable
from operator import itemgetter

import pandas as pd

from benchmarks import generate, peers
from benchmarks.bench import AS_ON_A_CLUSTER, Bench, Report, peak
from benchmarks.measuring import isolated

_COMPONENTS = 20
_ROUNDS = 5


def pca(bench: Bench) -> None:
    source, scores = generate.dense(bench.folder, bench.rows // 100, 1000), bench.folder / "scores.parquet"
    ours, single, double = _medians(
        lambda: bench.ours("pca", "pca", input=source, rank=_COMPONENTS),
        lambda: isolated(peers.sklearn_pca, source, scores, _COMPONENTS, "float32"),
        lambda: isolated(peers.sklearn_pca, source, scores, _COMPONENTS, "float64"),
    )
    rivals = {"scikit-learn": ("2×", single), "scikit-learn, float64": ("", double)}
    if "mllib" not in bench.without:
        theirs = isolated(peers.mllib_pca, source, bench.folder / "mllib-scores", bench.cores, _COMPONENTS)
        rivals["MLlib"] = "5×", theirs
    for name, (target, theirs) in rivals.items():
        bench.note("dense PCA", ours["seconds"], name, theirs["seconds"], target, **_outcome(ours, theirs))
    for work, way in ("through a DataFrame", {"where": "true"}), ("no shared disk", {"conf": AS_ON_A_CLUSTER}):
        report = bench.ours("pca", "pca", input=source, rank=_COMPONENTS, **way)
        bench.note(f"dense PCA, {work}", report["seconds"], peak=peak(report))


def sparse(bench: Bench) -> None:
    ours, theirs = _medians(
        lambda: bench.ours("pca", "pca", input=bench.wide, rank=_COMPONENTS),
        lambda: isolated(peers.sklearn_pca, bench.wide, bench.folder / "scores.parquet", _COMPONENTS, "float32"),
    )
    more = _outcome(ours, theirs) | {"passes": ours.get("passes")}
    bench.note("sparse PCA", ours["seconds"], "scikit-learn", theirs["seconds"], **more)
    carried = bench.ours("pca", "pca", input=bench.wide, rank=_COMPONENTS, conf=AS_ON_A_CLUSTER)
    bench.note("sparse PCA, no shared disk", carried["seconds"], passes=carried.get("passes"), peak=peak(carried))
    if "mllib" not in bench.without:
        theirs = isolated(peers.mllib_svd, bench.wide, bench.folder / "unused", bench.cores, _COMPONENTS)
        ours = bench.ours("svd", "svd", input=bench.wide, rank=_COMPONENTS)
        squares = (pd.read_parquet(bench.folder / "svd/spectrum")["singular_value"] ** 2).sum()
        both = f"{squares:.9g} / {theirs['squares']:.9g}"
        bench.note("sparse SVD", ours["seconds"], "MLlib", theirs["seconds"], squares=both)


def _medians(*contestants: Callable[[], Report]) -> list[Report]:
    """Each one's middle run. They take turns, because short runs feel the machine's changing speed."""
    rounds = [[run() for run in contestants] for _ in range(_ROUNDS)]
    ranked = [sorted(own, key=itemgetter("seconds")) for own in zip(*rounds, strict=True)]
    return [own[_ROUNDS // 2] | {"range": f"{own[0]['seconds']:.1f}-{own[-1]['seconds']:.1f}"} for own in ranked]


def _outcome(ours: Report, theirs: Report) -> Report:
    return {
        "explained": f"{ours['explained_variance_ratio']:.7f} / {theirs['explained']:.7f}",
        "range": f"{ours['range']} / {theirs.get('range', 'one run')}",
        "peak": peak(ours),
    }
