"""One sweep, beside the single-machine libraries."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers, scoring
from benchmarks.bench import EVENTS, SIDES, Bench, Report, sweep_seconds
from benchmarks.measuring import isolated

_RIVALS = (peers.irspack, peers.implicit, peers.cmfrec)


def sweeps(bench: Bench) -> None:
    _implicit(bench, "implicit sweep", bench.ratings, 64, "2×", [peers.irspack])
    _self_tuning(bench)
    _implicit(bench, "implicit sweep, many users", bench.wide, 64, "1×", [peers.irspack])


def ranks(bench: Bench) -> None:
    for rank, target in (16, "1×"), (100, "2×"), (256, "2×"):
        _implicit(bench, f"implicit sweep, rank {rank}", bench.ratings, rank, target, _RIVALS)


def _self_tuning(bench: Bench) -> None:
    rows, train, test = pd.read_parquet(bench.ratings), bench.folder / "train.parquet", bench.folder / "test.parquet"
    held = np.arange(len(rows)) % 50 == 0
    rows[~held].to_parquet(train, index=False)
    rows[held].to_parquet(test, index=False)
    theirs = isolated(peers.cmfrec_explicit, train, test, 64, 10, bench.cores)
    ours = bench.ours("als", "model", input=train, max_iter=10, tol=0, factors_only=True)
    offset = json.loads((bench.folder / "model/model.json").read_text())["offset"]
    factors = peers.saved_factors(bench.folder / "model", bench.shape, SIDES, offset)
    errors = f"{scoring.rmse(factors, rows[~held], rows[held]):.4f} / {theirs['rmse']:.4f}"
    bench.note("self-tuning sweep", sweep_seconds(ours), "cmfrec", theirs["sweep"], "2×", RMSE=errors)


def _implicit(
    bench: Bench, work: str, source: Path, rank: int, target: str, rivals: Sequence[Callable[..., Report]]
) -> None:
    """Of several rivals, two sweeps each pick the fastest, and the better of its two times counts."""
    rivals, others = [peer for peer in rivals if peer.__name__ not in bench.without], {}
    if len(rivals) > 1:
        others = {peer.__name__: isolated(peer, source, rank, 2, bench.cores)["sweep"] for peer in rivals}
    fastest = min(rivals, key=lambda peer: others.get(peer.__name__, 0))
    theirs = isolated(fastest, source, rank, 10, bench.cores)
    ours, events = bench.ours("als", "model", input=source, rank=rank, max_iter=10, **EVENTS), peers.events_in(source)
    loss = peers.implicit_loss(peers.saved_factors(bench.folder / "model", events.shape, SIDES), events)
    more = {"loss": f"{loss:.5g} / {theirs['loss']:.5g}"} | {name: f"{own:.2f} s" for name, own in others.items()}
    bench.note(work, sweep_seconds(ours), fastest.__name__, min([theirs["sweep"], *others.values()]), target, **more)
