"""Whole ALS fits, from Parquet to Parquet."""

import shutil
from pathlib import Path

import pandas as pd

from benchmarks import generate, peers
from benchmarks.bench import AS_ON_A_CLUSTER, EVENTS, SIDES, Bench, Report, peak, sweep_seconds
from benchmarks.measuring import isolated

_SWEEPS = 10


def fit(bench: Bench) -> None:
    folder, cores, rows = bench.folder, bench.cores, pd.read_parquet(bench.ratings)

    def loss(model: str, names: tuple[str, str]) -> float:
        return peers.mllib_loss(peers.saved_factors(folder / model, bench.shape, names), rows)

    def mllib(source: Path, blocks: int, sweeps: int) -> Report:
        settings = {"rank": 64, "regParam": peers.MLLIB_REG, "maxIter": sweeps}
        return isolated(peers.mllib_fit, source, folder / "mllib", cores, blocks, settings)

    def ours(sweeps: int, **way: str) -> Report:
        options = {"preset": "mllib", "reg": peers.MLLIB_REG, "max_iter": sweeps, "tol": 0}
        return bench.ours("als", "model", input=bench.ratings, **options, **way)

    sweeps, seconds, notes = _SWEEPS, 0.0, ""
    if "mllib" not in bench.without:
        tenth = generate.ratings(folder, bench.shape[0] // 10, bench.shape[1] // 5, bench.rows // 10)
        blocks = min((cores, 2 * cores, 10), key=lambda blocks: mllib(tenth, blocks, 2)["seconds"])
        theirs, goal = mllib(bench.ratings, blocks, _SWEEPS), loss("mllib", ("userFactors", "itemFactors"))
        seconds, notes = theirs["seconds"], f"{blocks} blocks, {theirs['blas']}, loss {goal:.5g}"
        # The random start moves the loss by about a sweep's gain, so ours sweeps on until it is no worse.
        sweeps += sum(sweep["loss"] > goal for sweep in ours(_SWEEPS + 3)["sweeps"][_SWEEPS - 1 :])
    ways = {
        "ALS fit": ("12×", {}),
        "ALS fit, routed": ("3×", {"exchange": "routed"}),
        "ALS fit, through a DataFrame": ("", {"where": "true"}),
        "ALS fit, no shared disk": ("", {"conf": AS_ON_A_CLUSTER}),
        "ALS fit, no shared disk, routed": ("3×", {"conf": AS_ON_A_CLUSTER, "exchange": "routed"}),
    }
    for work, (target, way) in ways.items():
        report = ours(sweeps, **way)
        more = {"loss": f"{loss('model', SIDES):.5g}", "sweeps": f"{sweeps} of {sweep_seconds(report):.2f} s"}
        bench.note(work, report["seconds"], "MLlib", seconds, target, **more, peak=peak(report), MLlib=notes)


def small(bench: Bench) -> None:
    theirs = isolated(peers.mllib_fit, bench.small, bench.folder / "mllib-small", bench.cores, 10, {})
    shutil.rmtree(cache := bench.folder / "numba-cache", ignore_errors=True)
    for work in "default fit on 100,000, compiling", "default fit on 100,000, compiled":
        ours = bench.ours("als", "model-small", {"NUMBA_CACHE_DIR": str(cache)}, input=bench.small)
        bench.note(work, ours["seconds"], "MLlib", theirs["seconds"], "1×", sweeps=len(ours["sweeps"]))


def search(bench: Bench) -> None:
    for rows, source in (100_000, bench.small), (bench.rows, bench.ratings):
        auto = bench.ours("als", "model", input=source, feedback="implicit")
        chosen = auto["search"]["chosen"]
        given = bench.ours("als", "model", input=source, feedback="implicit", **chosen)
        cost = f"{auto['seconds'] / given['seconds']:.1f}× a fit with given numbers"
        bench.note(f"implicit search on {rows:,} ratings", auto["seconds"], cost=cost)


def scale(bench: Bench) -> None:
    (users, items), rows = bench.shape, bench.rows
    crowd = generate.ratings(bench.folder, rows // 2, rows // 200, rows * 3 // 2, everyone_rates_one=True)
    small_driver = "spark.driver.memory=1g"
    runs = {
        f"{rows:,} ratings": {"input": bench.ratings},
        f"{10 * rows:,} ratings": {"input": generate.ratings(bench.folder, 10 * users, items, 10 * rows)},
        f"{rows // 2:,} users who all rate one item": {"input": crowd, "conf": [small_driver], "max_iter": 2},
        "the same, no shared disk": {"input": crowd, "conf": [small_driver, AS_ON_A_CLUSTER], "max_iter": 2},
    }
    for work, options in runs.items():
        ours = bench.ours("als", "model", **EVENTS | {"max_iter": 3} | options)
        more = {"sweep": f"{sweep_seconds(ours):.1f} s", "peak": peak(ours), "busy": f"{ours['busy']:.0%}"}
        bench.note(work, ours["seconds"], **more, plan=ours["plan"])
