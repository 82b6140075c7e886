"""The speed targets. Ours and the peers' run one after the other, each in a fresh process, on the same cores."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import generate, peers, scoring
from benchmarks.measuring import isolated, job, show

SIDES = ("user_factors", "item_factors")


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.folder, self.cores, self.without = arguments.folder, arguments.cores, arguments.without
        self.shape, self.rows = (arguments.users, arguments.items), arguments.ratings
        self.results: list[dict[str, Any]] = []

    @property
    def ratings(self) -> Path:
        return generate.ratings(self.folder, *self.shape, self.rows)

    @property
    def wide(self) -> Path:
        """1M users × 200k items with 10M ratings, at the default size."""
        return generate.ratings(self.folder, self.rows // 20, self.rows // 100, self.rows // 2)

    def ours(self, name: str, output: str, *options: Any, **extra: Any) -> dict[str, Any]:
        return job(self.cores, name, "--output", self.folder / output, "--overwrite", *options, **extra)

    def note(self, work: str, ours: float, peer: str = "", theirs: float = 0, target: str = "", **more: Any) -> None:
        ratio = {"peer": peer, "peer s": theirs, "ratio": f"{theirs / ours:.1f}×", "target": target} if peer else {}
        self.results.append(
            {"work": work, "mfspark s": ours, **ratio, "notes": ", ".join(f"{k} {v}" for k, v in more.items())}
        )
        show(work, self.results[-1:])

    def warm_up(self) -> None:
        """Fill Numba's disk cache, as any earlier run on this machine would have."""
        source = generate.ratings(self.folder, 943, 1682, 100_000)
        self.ours("als", "model-small", "--input", source, "--blocks", 2, "--max-iter", 1)
        self.ours("recommend", "lists", "--model", self.folder / "model-small", "--history", source, "--blocks", 2)

    def fit(self) -> None:
        options = ["--input", self.ratings, "--preset", "mllib", "--reg", peers.MLLIB_REG, "--max-iter", 10, "--tol", 0]
        rows, settings = pd.read_parquet(self.ratings), {"rank": 64, "regParam": peers.MLLIB_REG}

        def loss(folder: str, names: tuple[str, str]) -> str:
            return f"{peers.mllib_loss(peers.saved_factors(self.folder / folder, self.shape, names), rows):.5g}"

        def mllib(source: Path, blocks: int, sweeps: int) -> dict[str, Any]:
            return isolated(
                peers.mllib_fit, source, self.folder / "mllib", self.cores, blocks, settings | {"maxIter": sweeps}
            )

        theirs: dict[str, Any] = {"seconds": 0}
        if "mllib" not in self.without:
            tenth = generate.ratings(self.folder, self.shape[0] // 10, self.shape[1] // 5, self.rows // 10)
            blocks = min((self.cores, 2 * self.cores, 10), key=lambda blocks: mllib(tenth, blocks, 2)["seconds"])
            theirs = mllib(self.ratings, blocks, 10)
            theirs["notes"] = f"{blocks} blocks, {theirs['blas']}, loss {loss('mllib', ('userFactors', 'itemFactors'))}"
        ways = {
            "ALS fit": ("12×", []),
            "ALS fit, routed": ("3×", ["--exchange", "routed"]),
            "ALS fit, no shared disk": ("", ["--conf", "spark.mfspark.sharedDisk=false"]),
            "ALS fit, through a DataFrame": ("", ["--where", "true"]),
        }
        for work, (target, extra) in ways.items():
            ours = self.ours("als", "model", *options, *extra)
            more = {"loss": loss("model", SIDES), "sweep": f"{_sweep(ours):.2f} s", "peak": f"{ours['peak_gb']:.1f} GB"}
            self.note(work, ours["seconds"], "MLlib", theirs["seconds"], target, **more, MLlib=theirs.get("notes"))

    def sweeps(self) -> None:
        self._implicit_sweep("implicit sweep", self.ratings, 64, 10, "2×")
        rows, train, test = pd.read_parquet(self.ratings), self.folder / "train.parquet", self.folder / "test.parquet"
        held = np.arange(len(rows)) % 50 == 0
        rows[~held].to_parquet(train, index=False)
        rows[held].to_parquet(test, index=False)
        theirs = isolated(peers.cmfrec_explicit, train, test, 64, 10, self.cores)
        ours = self.ours("als", "model", "--input", train, "--max-iter", 10, "--tol", 0)
        offset = json.loads((self.folder / "model/model.json").read_text())["offset"]
        rmse = scoring.rmse(
            peers.saved_factors(self.folder / "model", self.shape, SIDES, offset), rows[~held], rows[held]
        )
        self.note(
            "self-tuning sweep",
            _sweep(ours),
            "cmfrec",
            theirs["sweep"],
            "2×",
            RMSE=f"{rmse:.4f} / {theirs['rmse']:.4f}",
        )
        self._implicit_sweep("implicit sweep, many users", self.wide, 64, 10, "1×", [peers.irspack])

    def ranks(self) -> None:
        for rank, target in (16, "1×"), (100, "2×"), (256, "2×"):
            self._implicit_sweep(f"implicit sweep, rank {rank}", self.ratings, rank, 3, target)

    def _implicit_sweep(self, work: str, source: Path, rank: int, sweeps: int, target: str, rivals: Any = None) -> None:
        rivals = [
            peer
            for peer in rivals or (peers.irspack, peers.implicit, peers.cmfrec)
            if peer.__name__ not in self.without
        ]
        theirs = {peer.__name__: isolated(peer, source, rank, sweeps, self.cores) for peer in rivals}
        ours, events = self._implicit_fit(source, "model", rank, sweeps), peers.events_in(source)
        loss = peers.implicit_loss(peers.saved_factors(self.folder / "model", events.shape, SIDES), events)
        fastest = min(theirs, key=lambda name: theirs[name]["sweep"])
        each = {name: f"{own['sweep']:.2f} s at loss {own['loss']:.5g}" for name, own in theirs.items()}
        self.note(work, _sweep(ours), fastest, theirs[fastest]["sweep"], target, loss=f"{loss:.5g}", **each)

    def _implicit_fit(self, source: Path, output: str, rank: int = 64, sweeps: int = 10) -> dict[str, Any]:
        events = ["--input", source, "--feedback", "implicit", "--rating-col", "none", "--rank", rank]
        return self.ours(
            "als",
            output,
            *events,
            "--reg",
            peers.IMPLICIT_REG,
            "--alpha",
            peers.ALPHA,
            "--max-iter",
            sweeps,
            "--tol",
            0,
        )

    def search(self) -> None:
        for name, source in (
            ("100,000", generate.ratings(self.folder, 943, 1682, 100_000)),
            (f"{self.rows:,}", self.ratings),
        ):
            options = ["--input", source, "--feedback", "implicit"]
            auto = self.ours("als", "model", *options)
            given = self.ours(
                "als",
                "model",
                *options,
                "--reg",
                auto["reg"],
                "--alpha",
                auto["alpha"],
                "--count-reg",
                auto["count_reg"],
                "--count-weight",
                auto["count_weight"],
            )
            self.note(
                f"implicit search on {name} ratings",
                auto["seconds"],
                cost=f"{auto['seconds'] / given['seconds']:.1f}× a fit with given numbers",
            )

    def recommend(self) -> None:
        self._implicit_fit(self.ratings, "model")
        model = ["--model", self.folder / "model"]
        self.ours("convert", "converted", *model, "--to", "mllib")
        theirs = isolated(peers.mllib_recommend, self.folder / "converted", self.folder / "mllib-lists", self.cores)
        ours = self.ours("recommend", "lists", *model, "--include-seen")
        self.note("top 10", ours["seconds"], "MLlib", theirs["seconds"], "6×", blas=theirs["blas"])
        unseen = self.ours("recommend", "lists", *model, "--history", self.ratings)
        self.note("top 10, unseen", unseen["seconds"], cost=f"{unseen['seconds'] / ours['seconds']:.1f}× the above")
        self._implicit_fit(self.wide, "model", sweeps=5)
        wide = self.ours("recommend", "lists", *model, "--history", self.wide)
        self.note("top 10, unseen, many users", wide["seconds"], peak=f"{wide['peak_gb']:.1f} GB")

    def pca(self) -> None:
        source = generate.dense(self.folder, self.rows // 100, 1000)
        rivals = {"scikit-learn": ("2×", isolated(peers.sklearn_pca, source, self.folder / "scores.parquet", 20))}
        if "mllib" not in self.without:
            rivals["MLlib"] = "5×", isolated(peers.mllib_pca, source, self.folder / "mllib-scores", self.cores, 20)
        ours = self.ours("pca", "pca", "--input", source, "--rank", 20)
        for name, (target, theirs) in rivals.items():
            explained = f"{ours['explained_variance_ratio']:.7f} / {theirs['explained']:.7f}"
            self.note(
                "dense PCA",
                ours["seconds"],
                name,
                theirs["seconds"],
                target,
                explained=explained,
                peak=f"{ours['peak_gb']:.1f} GB",
            )

    def sparse(self) -> None:
        theirs = isolated(peers.sklearn_pca, self.wide, self.folder / "scores.parquet", 20)
        ours = self.ours("pca", "pca", "--input", self.wide, "--rank", 20)
        explained = f"{ours['explained_variance_ratio']:.7f} / {theirs['explained']:.7f}"
        more = {"passes": ours.get("passes"), "peak": f"{ours['peak_gb']:.1f} GB"}
        self.note("sparse PCA", ours["seconds"], "scikit-learn", theirs["seconds"], explained=explained, **more)
        if "mllib" not in self.without:
            theirs = isolated(peers.mllib_svd, self.wide, self.folder / "unused", self.cores, 20)
            ours = self.ours("svd", "svd", "--input", self.wide, "--rank", 20)
            squares = (pd.read_parquet(self.folder / "svd/spectrum")["singular_value"] ** 2).sum()
            self.note(
                "sparse SVD",
                ours["seconds"],
                "MLlib",
                theirs["seconds"],
                squares=f"{squares:.9g} / {theirs['squares']:.9g}",
            )

    def small(self) -> None:
        source, empty_cache = generate.ratings(self.folder, 943, 1682, 100_000), self.folder / "numba-cache"
        theirs = isolated(peers.mllib_fit, source, self.folder / "mllib-small", self.cores, 10, {})
        shutil.rmtree(empty_cache, ignore_errors=True)
        for work in "default fit on 100,000, compiling", "default fit on 100,000, compiled":
            ours = self.ours("als", "model-small", "--input", source, env={"NUMBA_CACHE_DIR": str(empty_cache)})
            self.note(work, ours["seconds"], "MLlib", theirs["seconds"], "1×", sweeps=len(ours["sweeps"]))

    def scale(self) -> None:
        (users, items), rows, few = self.shape, self.rows, ["--max-iter", 4, "--tol", 0]
        sources = {
            f"{rows:,} ratings": (self.ratings, []),
            f"{10 * rows:,} ratings": (generate.ratings(self.folder, 10 * users, items, 10 * rows), []),
            f"{rows // 2:,} users who all rate one item, 1 GB driver": (
                generate.ratings(self.folder, rows // 2, rows // 200, rows * 3 // 2, everyone_rates_one=True),
                ["--conf", "spark.driver.memory=1g", "--max-iter", 2],
            ),
        }
        for work, (source, extra) in sources.items():
            ours = self.ours(
                "als", "model", "--input", source, "--feedback", "implicit", "--reg", 100, "--alpha", 10, *few, *extra
            )
            self.note(
                work,
                ours["seconds"],
                sweep=f"{_sweep(ours):.1f} s",
                peak=f"{ours['peak_gb']:.1f} GB",
                busy=f"{ours['busy']:.0%}",
                plan=ours["plan"],
            )


def _sweep(report: dict[str, Any]) -> float:
    return float(np.median([sweep["seconds"] for sweep in report["sweeps"]]))
